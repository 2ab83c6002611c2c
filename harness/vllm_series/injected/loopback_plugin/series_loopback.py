"""A vLLM plugin that keeps torch's TCPStore on loopback when it is given a loopback address.

vLLM's workers meet at a TCPStore. Whatever address it is given, it listens on every interface and
asks for no password. It can be handed a socket that is already bound, which is done here.
"""

from __future__ import annotations

import errno
import multiprocessing
import socket
from typing import Any

_POSITIONAL = ("host_name", "port", "world_size", "is_master")


class _InstallsWhenUnpickled:
    """Carries the plugin into a spawned process, as not all of vLLM's processes load plugins."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _InstallsWhenUnpickled, (), True

    def __setstate__(self, _: bool) -> None:
        install()


def install() -> None:
    from torch.distributed import TCPStore

    # multiprocessing hands this dictionary down to every descendant.
    inherited = multiprocessing.current_process()._config  # type: ignore[attr-defined]
    inherited[__name__] = _InstallsWhenUnpickled()

    plain_init = TCPStore.__init__
    if plain_init.__module__ == __name__:
        return

    def init(store: Any, *args: Any, **kwargs: Any) -> None:
        given = {**dict(zip(_POSITIONAL, args)), **kwargs}  # noqa: B905 (Python 3.9 has no strict)
        binds_itself = given.get("is_master") and given.get("master_listen_fd") is None
        if binds_itself and given["host_name"] in ("127.0.0.1", "localhost"):
            try:
                listener = socket.create_server(("127.0.0.1", given["port"]), backlog=4096)
            except OSError as error:
                # Torch shares a store that this process has on that port, or else says so itself.
                if error.errno != errno.EADDRINUSE:
                    raise
            else:
                port = listener.getsockname()[1]  # It may have been 0.
                if len(args) > 1:
                    args = (args[0], port, *args[2:])
                else:
                    kwargs["port"] = port
                kwargs["master_listen_fd"] = listener.detach()
        try:
            plain_init(store, *args, **kwargs)
        except NotImplementedError:  # In older versions of torch, libuv takes no such socket.
            plain_init(store, *args, **{**kwargs, "use_libuv": False})

    TCPStore.__init__ = init
