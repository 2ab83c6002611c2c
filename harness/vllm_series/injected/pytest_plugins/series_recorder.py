"""A pytest plugin for vLLM's own environment, so it can import nothing of the harness.

It runs one file's tests within a time limit, the likeliest first. It writes a line as each starts
and ends, so that nothing is lost if the process dies. upstream/runner.py reads those lines.
"""

from __future__ import annotations

import inspect
import json
import re
import signal
import time
from collections import Counter
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import pytest
from series_guards import CannotRun

# Each function runs with this many of its parameters before any function runs with more.
_FIRST_PARAMETERS = 4
_DETAIL_CHARACTERS = 3000
# What a test lacks, by the class of an error that it meets.
_LACKS = {
    "LocalEntryNotFoundError": "it needs a model",
    "OfflineModeIsEnabled": "it needs a model",
    "ModuleNotFoundError": "it needs a package that is not installed",
}


class TooSlow(pytest.skip.Exception):  # type: ignore[misc, name-defined]
    pass


def record(results: str, **fields: object) -> None:
    with Path(results).open("a") as stream:
        stream.write(json.dumps(fields) + "\n")


def _lack(error: BaseException | None) -> str:
    for _ in range(10):
        if error is not None:
            if type(error).__name__ in _LACKS:
                return _LACKS[type(error).__name__]
            error = error.__cause__ or error.__context__
    return ""


def _give_up(*_args: object) -> NoReturn:
    raise TooSlow("it takes too long")


class Recorder:
    def __init__(self, job: dict[str, Any], file: dict[str, Any], done: set[str], end: float):
        self._job = job
        self._file = file
        self._done = done
        self._end = end
        self._outcome: dict[str, str] = {}

    def _is_wanted(self, item: pytest.Item) -> bool:
        def among(names: list[str]) -> bool:
            return item.nodeid in names or item.nodeid.startswith(
                tuple(name + mark for name in names for mark in ("::", "[", "/"))
            )

        only = self._file["only"]
        left_out = item.nodeid in self._done or among(self._job["leave_out"])
        return not left_out and (not only or among(only))

    def _is_likely(self, item: pytest.Item) -> bool:
        with suppress(OSError, TypeError):
            text = inspect.getsource(getattr(item, "function", Recorder))
            return not set(re.findall(r"\w+", text)).isdisjoint(self._file["names"])
        return False

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        seen: Counter[str] = Counter()
        likely: dict[str, bool] = {}
        order = {}
        for item in filter(self._is_wanted, items):
            function = item.nodeid.partition("[")[0]
            seen[function] += 1
            if function not in likely:
                likely[function] = self._is_likely(item)
            order[item] = (seen[function] > _FIRST_PARAMETERS, not likely[function])
        items[:] = sorted(order, key=order.__getitem__)

    def _note(self, report: Any, error: BaseException | None) -> None:
        """A test's outcome is that of its first phase that does not pass."""
        if report.passed or self._outcome:
            return
        if isinstance(error, (CannotRun, TooSlow)):
            outcome = "too slow" if isinstance(error, TooSlow) else "cannot run"
            self._outcome = {"outcome": outcome, "reason": str(error.msg)}
        elif report.skipped:
            why = report.longrepr[2] if isinstance(report.longrepr, tuple) else "expected to fail"
            self._outcome = {"outcome": "skipped", "reason": why.removeprefix("Skipped: ")}
        else:
            detail = report.longreprtext[-_DETAIL_CHARACTERS:]
            self._outcome = {"outcome": "failed", "reason": _lack(error), "detail": detail}

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        report = (yield).get_result()
        caught = getattr(getattr(report, "call", None), "excinfo", None)
        self._note(report, caught and caught.value)
        if self._outcome:
            record(self._job["results"], test=self._file["path"], **self._outcome)
            self._outcome = {}

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        self._note((yield).get_result(), call.excinfo.value if call.excinfo else None)

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        results = self._job["results"]
        for index, item in enumerate(session.items):
            started = time.monotonic()
            if index and started > self._end:  # Each turn runs at least one test.
                record(results, test=self._file["path"], outcome="cut short")
                break
            record(results, test=item.nodeid, outcome="started")
            self._outcome = {}
            signal.signal(signal.SIGALRM, _give_up)
            signal.setitimer(signal.ITIMER_REAL, self._job["per_test"])
            following = next(iter(session.items[index + 1 : index + 2]), None)
            item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
            signal.setitimer(signal.ITIMER_REAL, 0)
            outcome = self._outcome or {"outcome": "passed"}
            record(results, test=item.nodeid, seconds=time.monotonic() - started, **outcome)
        return True
