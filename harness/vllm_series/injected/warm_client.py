"""Script: warm_client.py SOCKET PYTHON ARGUMENT... See serving/warm.py.

It replaces `PYTHON ARGUMENT...`.
It hands its variables, folder and open files to warm_parent.py, signals the process that
is forked for it, and exits as that process does. It runs on any Python that vLLM supports.
"""

from __future__ import annotations

import json
import os
import signal
import socket
import sys
from contextlib import suppress

_PASSED_ON = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2")


def _open_files() -> list[int]:
    found = []
    for number in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208
        with suppress(OSError):  # The listing's own number is closed by now.
            os.fstat(number)
            found.append(number)
    return found


def _run_warm(address: str, args: list[str]) -> int | None:
    """Return the exit status, or None if nothing was started."""
    numbers = _open_files()
    request = {"args": args, "cwd": os.getcwd(), "env": dict(os.environ), "files": numbers}  # noqa: PTH109
    with socket.socket(socket.AF_UNIX) as link, link.makefile("r") as replies:
        try:
            link.connect(address)
            socket.send_fds(link, [b" "], numbers)
            link.sendall(json.dumps(request).encode() + b"\n")
            answer = replies.readline().strip()
        except OSError as error:
            answer = str(error)
        if not answer.isdigit():
            why = answer or "the preload failed"
            print(f"vllm-series: a slower start, as {why}", file=sys.stderr)
            return None

        def pass_on(number: int, _frame: object) -> None:
            with suppress(ProcessLookupError):
                os.kill(int(answer), number)

        for name in _PASSED_ON:
            signal.signal(getattr(signal, name), pass_on)
        return int(replies.readline() or -signal.SIGKILL)


def main() -> None:
    address, python, *args = sys.argv[1:]
    has_options = not args or (args[0].startswith("-") and args[0] not in ("-c", "-m"))
    is_light = any("multiprocessing.resource_tracker" in arg for arg in args)
    status = None if has_options or is_light else _run_warm(address, args)
    if status is None:
        os.execv(python, [python, *args])
    if status < 0:
        with suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status)


if __name__ == "__main__":
    main()
