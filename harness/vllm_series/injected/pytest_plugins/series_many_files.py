"""Script: series_many_files.py JOB. It runs in vLLM's environment; upstream/runner.py has the job.

Each test file gets a process of its own, so that none can spoil, crash or hang another. This
process imports what a file needs before it forks that one, so each module is imported only once.
It also imports the libraries that the last file's tests turned out to need as they ran.
"""

from __future__ import annotations

import ast
import gc
import importlib
import json
import math
import os
import signal
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import pytest
import series_guards
from series_recorder import Recorder, record

_OPTIONS = ("-v", "--tb=short", "--color=no", "-p", "no:cacheprovider")
# A process that writes no result for this many times a test's limit is stuck.
_PATIENCE = 3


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


def _list_of_libraries(job: dict[str, Any]) -> Path:
    return Path(job["results"]).with_suffix(".libraries")


def _note_libraries(job: dict[str, Any], known: set[str]) -> None:
    """List the modules from outside the tree that have been imported, and are not `known`."""
    new = {name: module for name, module in sys.modules.copy().items() if name not in known}
    files = {name: str(getattr(module, "__file__", "")) for name, module in new.items()}
    names = [name for name, file in files.items() if "-packages/" in file]
    _list_of_libraries(job).write_text("\n".join(names))


def _import_for(job: dict[str, Any], file: Path, seen: set[Path]) -> None:
    """An import that fails here fails again in the test, which then reports it."""
    root = Path(job["root"])
    wanted = _list_of_libraries(job).read_text().split()
    conftests = [root / folder / "conftest.py" for folder in file.relative_to(root).parents]
    for path in (*reversed(conftests), file):
        with suppress(SyntaxError, ValueError):
            wanted += _imports(root, path, seen)
    for module, _, name in (one.partition(":") for one in wanted):
        with suppress(Exception, pytest.skip.Exception):
            getattr(importlib.import_module(module), name, None)
    gc.freeze()


def _test(job: dict[str, Any], file: dict[str, Any], done: set[str], end: float) -> NoReturn:
    status = 1
    try:
        os.setpgid(0, 0)
        gc.enable()
        known = set(sys.modules)
        if not job["on_gpu"]:
            series_guards.keep_light()
        args = [*_OPTIONS, "-p", "series_light_cleanup", f"--rootdir={job['root']}"]
        path = str(Path(job["root"], file["path"]))
        found = pytest.main([*args, path], plugins=[Recorder(job, file, done, end)])
        status = int(found in (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.INTERNAL_ERROR))
        sys.stdout.flush()
        _note_libraries(job, known)
    finally:
        os._exit(status)


def _wait(pid: int, job: dict[str, Any]) -> str:
    """Wait for a file's process. Return its outcome if it did not end in an orderly way."""
    results = Path(job["results"])
    results.touch()
    outcome = ""
    while not (ended := os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)):
        if time.time() - results.stat().st_mtime > job["per_test"] * _PATIENCE:
            outcome = "too slow"
            break
        time.sleep(0.01)
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    return "failed" if ended and ended.si_status else outcome


def _run_file(job: dict[str, Any], file: dict[str, Any], done: set[str], end: float) -> bool:
    """Run the file's tests that are not `done`, and add them to that. Say whether any are left.

    After a test that ends its process, go on with the others in a new one.
    """
    results = Path(job["results"])
    start = results.stat().st_size
    while True:
        if (pid := os.fork()) == 0:
            _test(job, file, done, end)
        outcome = _wait(pid, job)
        lines = [json.loads(line) for line in results.read_bytes()[start:].splitlines()]
        done.update(line["test"] for line in lines)
        running = lines[-1]["test"] if lines and lines[-1]["outcome"] == "started" else ""
        if running or (outcome and not lines):
            why = "it takes too long" if outcome == "too slow" else ""
            detail = why or "pytest ended before this was done; its log says why"
            test = running or file["path"]
            record(
                job["results"], test=test, outcome=outcome or "failed", reason=why, detail=detail
            )
        if not running:
            return any(line["outcome"] == "cut short" for line in lines)
        if time.monotonic() > end:
            return True


def main() -> None:
    job = json.loads(Path(sys.argv[1]).read_bytes())
    root = Path(job["root"])
    Path(job["results"]).write_text("")
    _list_of_libraries(job).write_text("")
    series_guards.keep_offline()
    gc.disable()
    seen: set[Path] = set()
    end = math.inf
    done: set[str] = set()
    waiting = deque(job["files"])
    while waiting and time.monotonic() < end:
        file = waiting.popleft()
        if not job["on_gpu"]:  # An import may touch CUDA, which a forked process then cannot use.
            signal.alarm(math.ceil(job["per_import"]))
            _import_for(job, root / file["path"], seen)
            signal.alarm(0)
        if end == math.inf:  # The first import of vLLM is not the tests' time.
            end = time.monotonic() + (job["seconds"] or math.inf)
        end_of_turn = min(end, time.monotonic() + (job["per_file"] or math.inf))
        if _run_file(job, file, done, end_of_turn):
            waiting.append(file)
        else:
            record(job["results"], test=file["path"], outcome="done")


if __name__ == "__main__":
    main()
