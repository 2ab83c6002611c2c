"""A `python` that starts with an environment's slow libraries already imported.

Most of a server's start is the import of torch, transformers and other libraries that no patch
changes. So one process (parent.py) imports them once, and forks a copy of itself for each request
from a small stand-in for `python` (client.py). The copy gets the caller's variables, folder, files
and arguments, and imports vLLM from the caller's tree. Whenever that might differ from a plain
start, the client runs the real `python` instead.
"""

import os
import shlex
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from msgspec.structs import replace

from vllm_series.runtime.runtime import Runtime
from vllm_series.system import process

# Set this to 1 to start every process plainly.
PLAIN_VARIABLE = "VLLM_SERIES_PLAIN_START"

_HERE = Path(__file__).parent
_LONGEST_SOCKET_PATH = 100


class Pool(ExitStack):
    """The parent processes of one run. Each starts when first needed, and ends with the pool."""

    def __init__(self, logs: Path) -> None:
        super().__init__()
        self._logs = logs
        self._launchers: dict[tuple[str, str], str] = {}
        self._lock = threading.Lock()

    def python(
        self, real: str, libraries: Sequence[str], env: Mapping[str, str], kind: str = ""
    ) -> str:
        """Return a program to run in place of `real`, which is quick if it is given `env`.

        Each `kind` has a parent of its own.
        """
        if not libraries or os.environ.get(PLAIN_VARIABLE, "0") != "0":
            return real
        with self._lock:
            if (real, kind) not in self._launchers:
                self._launchers[real, kind] = self._start(real, libraries, env)
            return self._launchers[real, kind]

    def runtime(self, plain: Runtime, further: Mapping[str, str] | None = None) -> Runtime:
        """Return a copy of `plain` whose processes start warm, or `plain` if they cannot.

        `further` are variables that the caller will add, and that libraries read as they load.
        """
        warm = plain.with_variables(plain.preload.variables | plain.testing.variables)
        env = {**warm.test_environ(), **(further or {})}
        launcher = self.python(plain.python, plain.preload.libraries, env, str(further or ""))
        return plain if launcher == plain.python else replace(warm, launcher=launcher)

    def _start(self, real: str, libraries: Sequence[str], env: Mapping[str, str]) -> str:
        # Only this user can open the folder, and so the socket in it.
        folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="vllm-series-")))
        address = str(folder / "socket")
        launcher = folder / "python"
        client = shlex.join([real, "-I", "-S", str(_HERE / "client.py"), address])
        launcher.write_text(f'#!/bin/sh\nexec {client} "$@"\n')
        launcher.chmod(0o700)
        if len(address) > _LONGEST_SOCKET_PATH or not os.access(launcher, os.X_OK):
            return real
        command = [real, "-u", str(_HERE / "parent.py"), address, str(launcher), *libraries]
        env = {name: value for name, value in env.items() if name != "PYTHONPATH"}
        log = self._logs / f"preload-{len(self._launchers)}.log"
        parent = self.enter_context(process.spawn(command, log, cwd=folder, env=env))
        # It listens before it imports anything, so an early client waits for the libraries.
        while parent.poll() is None and not Path(address).exists():
            time.sleep(0.01)
        return str(launcher)
