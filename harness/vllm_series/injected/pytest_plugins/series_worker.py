"""Script: series_worker.py FOLDER. It runs the jobs that testing/worker.py puts in that folder.

Each test file gets a process of its own, so that none can spoil, crash or hang another. This
process imports what a file needs before it forks that one, so each module is imported only once.
It also imports the libraries that the last file's tests turned out to need as they ran.
"""

from __future__ import annotations

import ast
import gc
import importlib
import itertools
import json
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import pytest
import series_guards
from series_one_file import OneFile
from series_recorder import record

_OPTIONS = ("-v", "--tb=short", "--color=no", "-p", "no:cacheprovider")
# A process that writes no result for this many times a test's limit is stuck.
_PATIENCE = 10
# How long the imports of one file may take. The first also compiles all of vLLM.
_IMPORT_SECONDS = 900
# Every process that a file's tests start inherits this, and can be found by it.
_MARK = "SERIES_TEST_FILE"


def _imports(root: Path, file: Path, seen: set[Path]) -> Iterator[str]:
    """Yield the modules that a file imports as it loads, through other modules of the tests."""
    if file in seen or not file.is_file():
        return
    seen.add(file)
    for node in ast.parse(file.read_bytes()).body:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if not alias.name.startswith("tests"))
        elif isinstance(node, ast.ImportFrom):
            parts = (node.module or "").split(".")
            if node.level or parts[0] == "tests":
                start = file.parents[node.level - 1] if node.level else root
                yield from _imports(root, Path(f"{Path(start, *parts)}.py"), seen)
            else:
                yield from (f"{node.module}:{alias.name}" for alias in node.names)


class Worker:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.settings = json.loads((folder / "settings.json").read_bytes())
        self.root = Path(self.settings["root"])
        self.libraries = folder / "libraries"
        self.seen: set[Path] = set()

    def _note_libraries(self, known: set[str]) -> None:
        """List the modules from outside the tree that have been imported, and are not `known`."""
        new = {name: module for name, module in sys.modules.copy().items() if name not in known}
        files = {name: str(getattr(module, "__file__", "")) for name, module in new.items()}
        self.libraries.write_text("\n".join(n for n, file in files.items() if "-packages/" in file))

    def _import_for(self, file: Path) -> None:
        """An import that fails here fails again in the test, which then reports it."""
        wanted = self.libraries.read_text().split() if self.libraries.exists() else []
        self.libraries.write_text("")
        folders = reversed(file.relative_to(self.root).parents)
        for path in (*(self.root / folder / "conftest.py" for folder in folders), file):
            with suppress(SyntaxError, ValueError):
                wanted += _imports(self.root, path, self.seen)
        signal.alarm(_IMPORT_SECONDS)
        for module, _, name in (one.partition(":") for one in wanted):
            with suppress(Exception, SystemExit, pytest.skip.Exception):
                getattr(importlib.import_module(module), name, None)
        signal.alarm(0)
        gc.freeze()

    def _test(self, job: dict[str, Any], done: set[str]) -> NoReturn:
        status = 1
        try:
            os.setpgid(0, 0)
            os.environ[_MARK] = job["results"]
            gc.enable()
            known = set(sys.modules)
            if self.settings["guarded"] and not self.settings["on_gpu"]:
                series_guards.keep_light()
            args = [*_OPTIONS, "-p", "series_light_cleanup", f"--rootdir={self.root}"]
            found = pytest.main([*args, str(self.root / job["path"])], plugins=[OneFile(job, done)])
            status = int(found in (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.INTERNAL_ERROR))
            sys.stdout.flush()
            self._note_libraries(known)
        finally:
            os._exit(status)

    def _run_file(self, job: dict[str, Any]) -> None:
        """After a test that ends its process, go on with the others in a new one."""
        results = Path(job["results"])
        done: set[str] = set()
        while True:
            if (pid := os.fork()) == 0:
                self._test(job, done)
            outcome = _wait(pid, job)
            lines = [json.loads(line) for line in results.read_bytes().splitlines()]
            running = lines[-1]["test"] if lines and lines[-1]["outcome"] == "started" else ""
            nothing_ran = done == {line["test"] for line in lines}
            if running or (outcome and nothing_ran):
                why = "it takes too long" if outcome == "too slow" else ""
                record(
                    job["results"],
                    test=running or job["path"],
                    outcome=outcome or "failed",
                    reason=why,
                    detail=why or "pytest ended before this was done; its log says why",
                )
            done.update(line["test"] for line in lines)
            if not running or job["exit_first"]:
                return

    def serve(self) -> None:
        sys.path += self.settings["last_on_path"]
        if self.settings["guarded"]:
            # What vLLM has cached for the user must not decide which tests can run.
            os.environ["VLLM_CACHE_ROOT"] = str(self.folder / "cache")
            series_guards.keep_offline()
        gc.disable()
        for number in itertools.count():
            while not (file := self.folder / f"{number}.json").exists():
                time.sleep(0.01)
            job = json.loads(file.read_bytes())
            # An import may touch CUDA, which a forked process then cannot use.
            for path in () if self.settings["on_gpu"] else (*job["after"], job["path"]):
                self._import_for(self.root / path)
            self._run_file(job)
            file.unlink()


def _wait(pid: int, job: dict[str, Any]) -> str:
    """Wait for a file's process. Return its outcome if it did not end in an orderly way."""
    results = Path(job["results"])
    results.touch()
    outcome = ""
    while not (ended := os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
        if time.time() - results.stat().st_mtime > max(job["per_test"] * _PATIENCE, 120):
            outcome = "too slow"
            break
        time.sleep(0.01)
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    for entry in Path("/proc").glob("[0-9]*"):  # A server has a group of its own, and holds a card.
        with suppress(OSError):
            if os.fsencode(f"{_MARK}={results}\0") in (entry / "environ").read_bytes():
                os.kill(int(entry.name), signal.SIGKILL)
    return "failed" if ended and ended.si_status else outcome


if __name__ == "__main__":
    Worker(Path(sys.argv[1])).serve()
