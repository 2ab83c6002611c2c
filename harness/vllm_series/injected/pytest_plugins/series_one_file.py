"""The pytest plugin with which series_worker.py runs one file. testing/worker.py has the job.

It chooses the file's tests, limits the time of each, and notes which changed functions each ran.
"""

from __future__ import annotations

import inspect
import mmap
import os
import re
import signal
import sys
import time
import traceback
from collections import Counter
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest
from series_recorder import CannotRun, Recorder, TooSlow, failure, record

# A file is left after this many of its tests have run out of time.
_MOST_SLOW = 2


def _busy_seconds() -> float:
    """Return the time, less that for which this thread has waited for a core."""
    with suppress(OSError, IndexError):
        return time.monotonic() - int(Path("/proc/self/schedstat").read_text().split()[1]) / 1e9
    return time.monotonic()


def _limit_time(seconds: float) -> None:
    """End the test after so long. Waiting for a core does not count, so load changes nothing."""
    end = _busy_seconds() + seconds

    def on_alarm(*_args: object) -> None:
        if (left := end - _busy_seconds()) <= 0.01:
            raise TooSlow("it takes too long")
        signal.setitimer(signal.ITIMER_REAL, left)

    signal.signal(signal.SIGALRM, on_alarm)
    signal.setitimer(signal.ITIMER_REAL, seconds)


def _is_among(test: str, names: list[str]) -> bool:
    return test in names or test.startswith(tuple(n + m for n in names for m in ("::", "[", "/")))


class _Hits:
    """The bytes that the changed functions set as they run; see engine/coverage.py."""

    def __init__(self, path: str, functions: int) -> None:
        self._count = functions if path else 0
        self._bytes: Any = bytearray()
        if self._count:
            with Path(path).open("r+b") as stream:
                self._bytes = mmap.mmap(stream.fileno(), 0)
        self._before = b""

    def begin(self) -> None:
        self._before = bytes(self._bytes[: self._count])

    def end(self, *, passed: bool) -> list[int]:
        """Return the functions that ran. They count as tested only if the test passed."""
        ran = [index for index, hit in enumerate(self._bytes[: self._count]) if hit]
        for index in ran if passed else ():
            self._bytes[self._count + index] = 1
        self._bytes[: self._count] = bytes(self._count) if passed else self._before
        return ran


class OneFile(Recorder):  # type: ignore[misc]
    def __init__(self, job: dict[str, Any], done: set[str]) -> None:
        super().__init__(job["results"])
        self._job = job
        self._done = done
        self._hits = _Hits(job["hits"], job["functions"])
        self._naming: set[str] = set()
        self._reaching: set[str] = set()
        self._tried: Counter[str] = Counter()
        self._outcomes: Counter[str] = Counter()
        self._unsuccessful: Counter[str] = Counter()
        self._misses = 0
        self._read_stand_in = False
        self._hub = os.environ.get("HF_HUB_CACHE") if os.environ.get("HF_HUB_OFFLINE") else None
        sys.addaudithook(self._note_stand_in)

    def _note_stand_in(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and self._hub and str(args[0]).startswith(self._hub):
            self._read_stand_in = True

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(self) -> Generator[None, Any, None]:
        if caught := (yield).excinfo:
            error = caught[1]
            if isinstance(error, CannotRun):
                found = {"outcome": "cannot run", "reason": str(error.msg)}
            else:
                found = failure(error, "".join(traceback.format_exception(*caught)))
            record(self.results, test=self._job["path"], **found)

    def _has_a_name(self, item: pytest.Item) -> bool:
        with suppress(OSError, TypeError):
            text = inspect.getsource(getattr(item, "function", OneFile))
            names = self._job["names"]
            return any(re.search(rf"\b{re.escape(name)}\b", text) for name in names if name in text)
        return False

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        only, leave_out = self._job["only"], self._job["leave_out"]
        items[:] = [
            item
            for item in items
            if item.nodeid not in self._done and not _is_among(item.nodeid, leave_out)
            if not only or _is_among(item.nodeid, only)
        ]
        if self._job["names"]:
            functions = {item.nodeid.partition("[")[0]: item for item in items}
            self._naming = {name for name, item in functions.items() if self._has_a_name(item)}

    def _is_worth_running(self, test: str) -> bool:
        """Go deep only where a test names, or has run, what was changed."""
        if not (limits := self._job["sampling"]):
            return True
        function = test.partition("[")[0]
        if self._unsuccessful[function] >= limits["first_parameters"] == self._tried[function]:
            most = 0  # Its other parameters would most likely fail in the same way.
        elif function in self._naming or function in self._reaching:
            most = limits["parameters"]
        elif self._misses < limits["misses"]:
            most = limits["first_parameters"]
        else:
            most = 0
        is_in_budget = function in self._naming or sum(self._tried.values()) < limits["tests"]
        return bool(is_in_budget and self._tried[function] < most)

    def more_about(self, test: str, outcome: str) -> dict[str, object]:
        function = test.partition("[")[0]
        reached = self._hits.end(passed=outcome == "passed")
        self._tried[function] += 1
        self._outcomes[outcome] += 1
        self._unsuccessful[function] += outcome not in ("passed", "skipped")
        self._misses = 0 if reached else self._misses + 1
        if reached:
            self._reaching.add(function)
        has_name = function in self._naming
        return {"reached": reached, "has_name": has_name, "read_stand_in": self._read_stand_in}

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items = session.items
        for index, item in enumerate(items):
            if self._job["collect_only"]:
                record(self.results, test=item.nodeid, outcome="collected")
            elif self._is_worth_running(item.nodeid):
                following = items[index + 1] if index + 1 < len(items) else None
                # The last test kept the fixtures of its neighbour, which may have been passed over.
                session._setupstate.teardown_exact(item)
                self._hits.begin()
                _limit_time(self._job["per_test"])
                item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
                signal.setitimer(signal.ITIMER_REAL, 0)
            if self._job["sampling"] and self._outcomes["too slow"] >= _MOST_SLOW:
                break
            if self._job["exit_first"] and self._outcomes["failed"] + self._outcomes["too slow"]:
                break
        return True
