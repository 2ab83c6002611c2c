"""A `python` that starts with an environment's slow libraries already imported.

Most of a server's start is the import of torch, transformers and other libraries that no patch
changes. So injected/warm_parent.py imports them once, and forks a copy of itself for each request
from injected/warm_client.py, a small launcher. The copy gets the caller's variables, folder, files
and arguments, and imports vLLM from the caller's tree. Whenever that might differ from a plain
start, the client runs the real `python` instead.

Where one tree serves many times, a second parent is forked from the first and imports vLLM too.
Its client falls back on the first parent.
"""

import os
import shlex
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from msgspec.structs import replace

from vllm_series import injected
from vllm_series.build.runtime import Runtime
from vllm_series.system import files, process

# Set this to 1 to start every process plainly.
PLAIN_VARIABLE = "VLLM_SERIES_PLAIN_START"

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
                env = {name: value for name, value in env.items() if name != "PYTHONPATH"}
                log = self._logs / f"preload-{len(self._launchers)}.log"
                parent = _parent(real, real, libraries, env, log)
                self._launchers[real, kind] = self.enter_context(parent)
            return self._launchers[real, kind]

    def runtime(self, plain: Runtime, further: Mapping[str, str] | None = None) -> Runtime:
        """Return a copy of `plain` whose processes start warm, or `plain` if they cannot.

        The copy has the `further` variables too. Give here those that libraries read as they load.
        """
        plain = plain.with_variables(further)
        warm = plain.with_variables(plain.preload.variables | plain.testing.variables)
        env = warm.test_environ()
        launcher = self.python(plain.python, plain.preload.libraries, env, str(further or ""))
        return plain if launcher == plain.python else replace(warm, launcher=launcher)


@contextmanager
def with_vllm(warm: Runtime, plugins: Path, log: Path) -> Iterator[Runtime]:
    """Yield a copy whose processes start with vLLM imported. The tree must not change meanwhile.

    That holds once `with_plugin(plugins)` is added. Other processes start as `warm`'s do.
    """
    if not (warm.launcher and warm.preload.modules):
        yield warm
        return
    env = warm.with_plugin(plugins).test_environ()
    real = replace(warm, launcher="").python
    with _parent(real, warm.launcher, warm.preload.modules, env, log) as launcher:
        yield replace(warm, launcher=launcher)


@contextmanager
def _parent(
    real: str, slower: str, modules: Sequence[str], env: Mapping[str, str], log: Path
) -> Iterator[str]:
    """Start a parent with the Python `slower`, and yield a launcher that falls back on that."""
    # Only this user can open the folder, and so the socket in it.
    with files.temporary() as folder:
        address = str(folder / "socket")
        launcher = folder / "python"
        client = shlex.join(
            [real, "-I", "-S", str(injected.FOLDER / "warm_client.py"), address, slower]
        )
        launcher.write_text(f'#!/bin/sh\nexec {client} "$@"\n')
        launcher.chmod(0o700)
        if len(address) > _LONGEST_SOCKET_PATH or not os.access(launcher, os.X_OK):
            yield slower
            return
        unbuffered = ["-u"] if slower == real else []  # A copy is unbuffered already.
        command = [
            slower,
            *unbuffered,
            str(injected.FOLDER / "warm_parent.py"),
            address,
            str(launcher),
            *modules,
        ]
        with process.spawn(command, log, cwd=folder, env=env) as parent:
            while parent.poll() is None and not Path(address).exists():
                time.sleep(0.01)
            yield str(launcher)
