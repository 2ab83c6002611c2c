"""Script: warm_parent.py SOCKET LAUNCHER LIBRARY... See serving/warm.py.

When its first client comes, it imports the libraries. It forks a copy of itself for each client.
It runs in the environment that it serves, on any Python that vLLM supports, so it can import
nothing of the harness.
"""

from __future__ import annotations

import atexit
import contextlib
import fcntl
import gc
import importlib
import importlib.machinery
import inspect
import json
import multiprocessing
import os
import runpy
import select
import selectors
import signal
import socket
import sys
import threading
import traceback
import types
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

# Variables that Python, the C library or a native library can read as it loads. We cannot see that
# happen, as we can for Python code.
_READ_NATIVELY = (
    *("ATEN_", "C10_", "CUDA_", "DNNL_", "GLIBC_", "GLOG_", "GOMP_", "KMP_", "LANG", "LC_", "LD_"),
    *("MALLOC_", "MKL_", "NPY_", "OMP_", "ONEDNN_", "OPENBLAS_"),
    *("PYTHON", "PYTORCH_", "TORCH", "TZ"),
)
# Variables that a copy applies itself, or that only the shell sets.
_FREE = {"PYTHONPATH", "PYTHONUNBUFFERED", "OLDPWD", "PWD", "SHLVL", "_"}
# The harness marks each child with these. A library that copies the environment "reads" them.
_OURS = ("SERIES_LEASH_", "SERIES_REACHED", "SPT_NOENV")
_MOST_FILES = 250
_SCRIPT = __file__


def _open_files() -> dict[int, str]:
    links = [path for path in Path("/proc/self/fd").iterdir() if path.exists()]
    return {int(link.name): str(link.resolve()) for link in links}


class Preloaded:
    """The libraries, and what their import depended on.

    If this process is a copy of an `earlier` parent, they are modules of the tree on PYTHONPATH.
    `env` holds the variables with which it was started, before any library changed them.
    """

    def __init__(
        self, libraries: list[str], env: dict[str, str], earlier: Preloaded | None
    ) -> None:
        self.has_tree = earlier is not None
        self.before = env
        self.read: set[str] = set(earlier.read) if earlier else set()
        files = _open_files()
        kind: Any = type(os.environ)
        plain_read = kind.__getitem__

        def noting_read(environ: Any, name: str) -> Any:
            self.read.add(name)
            return plain_read(environ, name)

        kind.__getitem__ = noting_read
        gc.disable()  # Collecting during an import only costs time.
        try:
            for library in libraries:
                with contextlib.suppress(ModuleNotFoundError):  # One list serves many releases.
                    importlib.import_module(library)
            # torch looks up the module of each operator that vLLM defines. The first such lookup
            # indexes every loaded module, which is done here once rather than in each copy.
            inspect.getmodule(compile("", "<none>", "exec"))
        finally:
            kind.__getitem__ = plain_read
        gc.freeze()  # A copy's collector then leaves these objects, and their memory, shared.
        gc.enable()
        self.after = dict(os.environ)
        self.files = {n: name for n, name in _open_files().items() if n not in files}
        self.files.update(earlier.files if earlier else {})
        # A test may look in a server's log for what the tree's modules print as they load.
        self.printed = Path(files[2]).read_bytes() if self.has_tree else b""

    def unsafe_to_fork(self) -> str:
        if "vllm" in sys.modules and not self.has_tree:
            return "a preloaded library imports vLLM"
        if any("/dev/nvidia" in name for name in self.files.values()):
            return "a preloaded library has touched CUDA"
        return "a preloaded library has started a thread" if threading.active_count() > 1 else ""

    def differs_for(self, request: dict[str, Any]) -> str:
        """Return how a copy could differ from a plain start for this request; "" if it cannot."""
        env = request["env"]
        if self.has_tree and env.get("PYTHONPATH") != self.before["PYTHONPATH"]:
            return "vLLM was imported with another PYTHONPATH"
        for name in sorted((env.keys() | self.before.keys()) - _FREE):
            matters = name in self.read or name.startswith(_READ_NATIVELY)
            matters &= not name.startswith(_OURS)
            if matters and env.get(name) not in (self.before.get(name), self.after.get(name)):
                return f"the preloaded libraries were imported with another {name}"
        if self.files.keys() & set(request["files"]):
            return "a preloaded library holds a file under a number that the caller uses"
        for folder in self.search_path(request):
            for entry in Path(request["cwd"], folder).glob("*"):
                name = entry.name.partition(".")[0]
                loaded = name in sys.modules or name in ("sitecustomize", "usercustomize")
                is_module = entry.suffix in (".py", ".so") or (entry / "__init__.py").exists()
                if loaded and is_module and name != "__main__":
                    return f"{entry} would be imported in place of a preloaded module"
        return ""

    def search_path(self, request: dict[str, Any]) -> list[str]:
        """Return the folders that Python would put first on `sys.path`, and that are not there."""
        first = request["args"][0]
        cwd = request["cwd"]
        start = {"-c": "", "-m": cwd}.get(first, str(Path(cwd, first).resolve().parent))
        if self.has_tree:
            return [start]
        listed = filter(None, request["env"].get("PYTHONPATH", "").split(os.pathsep))
        return [start, *(str(Path(cwd, folder)) for folder in listed)]


def _become(request: dict[str, Any], files: list[int], libraries: Preloaded, launcher: str) -> None:
    """Make this copy what a new `python` would be for the client."""
    os.setsid()
    spares = [fcntl.fcntl(file, fcntl.F_DUPFD, max(request["files"]) + 1) for file in files]
    for file in files:
        os.close(file)
    for number, spare in zip(request["files"], spares):  # noqa: B905
        os.dup2(spare, number)
        os.close(spare)
    os.chdir(request["cwd"])
    os.environ.clear()
    set_by_libraries = dict(libraries.after.items() - libraries.before.items())
    os.environ.update(
        set_by_libraries,
        **{
            name: value
            for name, value in request["env"].items()
            if name not in set_by_libraries or value != libraries.before.get(name)
        },
    )
    sys.path[:0] = libraries.search_path(request)
    os.write(2, libraries.printed)
    importlib.invalidate_caches()
    # So that its own children start warm too.
    sys.executable = launcher
    multiprocessing.set_executable(launcher)
    # `random` reseeds itself after a fork; these two do not.
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()


def _execute(args: list[str]) -> None:
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    if args[0] == "-c":
        sys.argv = ["-c", *args[2:]]
        exec(compile(args[1], "<string>", "exec"), vars(main))
    elif args[0] == "-m":
        sys.argv = ["-m", *args[2:]]
        runpy._run_module_as_main(args[1])  # type: ignore[attr-defined]  # As `python -m` does.
    else:
        sys.argv = args
        main.__file__ = str(Path(args[0]).absolute())
        exec(compile(Path(args[0]).read_bytes(), main.__file__, "exec"), vars(main))


def _run(args: list[str]) -> NoReturn:
    """Run the program, then exit as Python does, but without the slow teardown of each module."""
    status = 0
    try:
        _execute(args)
    except SystemExit as leaving:
        status = leaving.code if isinstance(leaving.code, int) else int(leaving.code is not None)
        if status and not isinstance(leaving.code, int):
            print(leaving.code, file=sys.stderr)
    except BaseException:
        status = 1
        traceback.print_exc()
    try:
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        sys.modules["__main__"].__dict__.clear()  # Closes the files that it left open.
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status & 0xFF)


class ForkServer:
    def __init__(self, listener: socket.socket, libraries: Preloaded, launcher: str) -> None:
        self.listener = listener
        self.libraries = libraries
        self.launcher = launcher
        self.selector = selectors.PollSelector()
        self.selector.register(listener, selectors.EVENT_READ)
        self.links: dict[int, socket.socket] = {}

    def accept(self) -> None:
        link = self.listener.accept()[0]
        files: list[int] = []
        try:
            files = socket.recv_fds(link, 1, _MOST_FILES)[1]
            with link.makefile("rb") as stream:
                request = json.loads(stream.readline())
            problem = self.libraries.unsafe_to_fork() or self.libraries.differs_for(request)
            pid = 0 if problem else self.fork(link, request, files)
            link.sendall(f"{problem or pid}\n".encode())
        except (OSError, ValueError):
            traceback.print_exc()
        for file in files:
            os.close(file)
        if link not in self.links.values():
            link.close()

    def fork(self, link: socket.socket, request: dict[str, Any], files: list[int]) -> int:
        if pid := os.fork():
            self.links[pid] = link
            self.selector.register(link, selectors.EVENT_READ, pid)
            return pid
        try:
            for other in (self.listener, link, *self.links.values()):
                other.close()
            _become(request, files, self.libraries, self.launcher)
            if request["args"][0] == _SCRIPT:
                _preload_and_serve(request["args"][1:], request["env"], self.libraries)
            _run(request["args"])
        finally:
            traceback.print_exc()
            os._exit(1)

    def finish(self, pid: int) -> None:
        """End a copy with all its children, and tell the client how it ended."""
        for kill in (os.killpg, os.kill):  # It may not have made its own group yet.
            with suppress(ProcessLookupError):
                kill(pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        with self.links.pop(pid) as link, suppress(OSError):
            self.selector.unregister(link)
            link.sendall(f"{status}\n".encode())

    def serve(self) -> NoReturn:
        while True:
            for key, _ in self.selector.select(0.02 if self.links else None):
                if key.data is None:
                    self.accept()
                else:  # The client has been killed.
                    self.finish(key.data)
            for pid in list(self.links):
                if os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                    self.finish(pid)


def _listen(address: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(f"{address}.new")
    listener.listen(64)
    Path(f"{address}.new").rename(address)
    return listener


def _preload_and_serve(args: list[str], env: dict[str, str], earlier: Preloaded | None) -> NoReturn:
    address, launcher, *libraries = args
    del sys.path[0], sys.argv[1:]
    # In a second attempt, the address is the number of the first attempt's open socket.
    is_retry = address.isdigit()
    listener = socket.socket(fileno=int(address)) if is_retry else _listen(address)
    select.select([listener], [], [])  # The libraries take memory, so wait until they are wanted.
    loaded = Preloaded(libraries, env, earlier)
    if loaded.unsafe_to_fork() and not (is_retry or earlier):
        # A library's first import ever can start a thread, as transformers does to tidy its cache.
        listener.set_inheritable(True)
        command = [sys.executable, "-u", _SCRIPT, str(listener.fileno()), launcher, *libraries]
        os.execve(sys.executable, command, env)
    ForkServer(listener, loaded, launcher).serve()


if __name__ == "__main__":
    _preload_and_serve(sys.argv[1:], dict(os.environ), None)
