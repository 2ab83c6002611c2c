"""Ending a test at once when it reaches for something that it must not have here."""

from __future__ import annotations

import ipaddress
import multiprocessing.process
import socket
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from series_recorder import CannotRun


def _is_local(host: Any) -> bool:
    name = host.decode() if isinstance(host, bytes) else str(host or "localhost")
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return name in ("localhost", socket.gethostname())
    return address.is_loopback or address.is_unspecified


def _refuse_network(event: str, args: tuple[Any, ...]) -> None:
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    else:
        return
    if not _is_local(host):
        raise CannotRun("it needs the network")


def _refuse_servers(event: str, args: tuple[Any, ...]) -> None:
    if event == "subprocess.Popen" and isinstance(args[1], (list, tuple)):
        program = Path(str(args[1][0])).name
        if program.startswith(("vllm", "python", "torchrun", "ray", "pip", "uv")):
            raise CannotRun("it starts a server or another Python")


def _refusing(reason: str) -> Callable[..., NoReturn]:
    def refuse(*_args: object, **_options: object) -> NoReturn:
        raise CannotRun(reason)

    return refuse


def keep_offline() -> None:
    """Let tests reach, and listen on, this machine only."""
    sys.addaudithook(_refuse_network)
    kind: Any = socket.socket
    plain_listen = kind.listen

    def listen(self: socket.socket, *args: int) -> None:
        address = self.getsockname()
        if isinstance(address, tuple) and not ipaddress.ip_address(address[0]).is_loopback:
            raise CannotRun("it listens on the network")
        plain_listen(self, *args)

    kind.listen = listen


def keep_light() -> None:
    """Let no test start a server, an engine's process or a whole model."""
    sys.addaudithook(_refuse_servers)
    kind: Any = multiprocessing.process.BaseProcess
    kind.start = _refusing("it starts an engine or a worker in another process")
    if whole_model := getattr(sys.modules.get("vllm"), "LLM", None):
        whole_model.__init__ = _refusing("it loads a model")
    # vLLM inspects a model in another Python, only to keep CUDA out of this one.
    registry: Any = sys.modules.get("vllm.model_executor.models.registry")
    if registry:
        registry._run_in_subprocess = lambda function: function()
    # Collecting a ZeroMQ context that a failed test left open waits for ever on its sockets.
    zmq: Any = sys.modules.get("zmq")
    if zmq:
        zmq.Context.__del__ = lambda _: None
