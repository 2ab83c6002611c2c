"""A pytest plugin that writes a line as each test starts and ends. testing/results.py reads them.

So nothing is lost if the process dies. Use it as `-p series_recorder --series-results=FILE`.
"""

from __future__ import annotations

import errno
import json
import os
import time
from collections.abc import Generator, Iterator
from typing import Any

import pytest

_DETAIL_CHARACTERS = 6000
# What a test lacks, by the class of an error that it meets.
_LACKS = {
    "LocalEntryNotFoundError": "it needs a model",
    "OfflineModeIsEnabled": "it needs a model",
    "HfHubHTTPError": "it needs a model",
    "MemoryError": "it needs more memory",
    **dict.fromkeys(
        (
            "ConnectionError",
            "ConnectError",
            "ConnectTimeout",
            "ReadTimeout",
            "SSLError",
            "gaierror",
        ),
        "it needs the network",
    ),
}


class CannotRun(pytest.skip.Exception):  # type: ignore[misc, name-defined]
    """A guard ended the test. As a skip it is no `Exception`, so code that retries lets it by."""


class TooSlow(pytest.skip.Exception):  # type: ignore[misc, name-defined]
    pass


def record(results: str, **fields: object) -> None:
    """Append in one write, since several processes can share the file."""
    file = os.open(results, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
    os.write(file, json.dumps(fields, ensure_ascii=False).encode(errors="replace") + b"\n")
    os.close(file)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if error is not None:
            yield error
            error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _lack(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError):
        is_the_trees = (error.name or "").partition(".")[0] in ("vllm", "tests")
        return "" if is_the_trees else "it needs a package that is not installed"
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EADDRINUSE):
        return "it needs a free port, or more disk"
    owner = getattr(error, "obj", None) if isinstance(error, AttributeError) else None
    if type(owner).__name__ == "_OpNamespace":  # As torch.ops._C is.
        return "it needs a kernel that this build lacks"
    if getattr(error, "is_environment_fault", False):
        return "its server was killed"
    names = (kind.__name__ for kind in type(error).__mro__)
    return next((_LACKS[name] for name in names if name in _LACKS), "")


def failure(error: BaseException | None, detail: str) -> dict[str, str]:
    """Describe a failure by the types of its exceptions, and by where the first was raised."""
    errors = list(_chain(error))
    lack = next(filter(None, map(_lack, errors)), "")
    cause = "environment" if lack else ""
    if not lack and any(isinstance(one, (ImportError, NameError, SyntaxError)) for one in errors):
        cause = "name"
    frame = errors[-1].__traceback__ if errors else None
    while frame and frame.tb_next:
        frame = frame.tb_next
    where = frame.tb_frame.f_code.co_name if frame else ""
    return {
        "outcome": "failed",
        "reason": lack,
        "cause": cause,
        "signature": " ".join([*(type(one).__name__ for one in errors), where]),
        "detail": detail[-_DETAIL_CHARACTERS:],
    }


class Recorder:
    def __init__(self, results: str) -> None:
        self.results = results
        self._outcome: dict[str, str] = {}
        self._started = 0.0

    def more_about(self, test: str, outcome: str) -> dict[str, object]:
        """Return further fields for the line of a test that has just ended."""
        return {}

    def _note(self, report: Any, error: BaseException | None) -> None:
        """A test's outcome is that of its first phase that fails, or else of one that skips."""
        if report.passed or self._outcome.get("outcome", "skipped") != "skipped":
            return
        if isinstance(error, (CannotRun, TooSlow)):
            outcome = "too slow" if isinstance(error, TooSlow) else "cannot run"
            self._outcome = {"outcome": outcome, "reason": str(error.msg)}
        elif report.skipped:
            why = report.longrepr[2] if isinstance(report.longrepr, tuple) else "expected to fail"
            self._outcome = {"outcome": "skipped", "reason": why.removeprefix("Skipped: ")}
        else:
            self._outcome = failure(error, report.longreprtext)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        report = (yield).get_result()
        caught = getattr(getattr(report, "call", None), "excinfo", None)
        self._outcome = {}
        self._note(report, caught and caught.value)
        if self._outcome:
            record(self.results, test=collector.nodeid, **self._outcome)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        self._note((yield).get_result(), call.excinfo.value if call.excinfo else None)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        record(self.results, test=nodeid, outcome="started")
        self._outcome = {}
        self._started = time.monotonic()

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        outcome = self._outcome or {"outcome": "passed"}
        more = self.more_about(nodeid, outcome["outcome"])
        seconds = round(time.monotonic() - self._started, 3)
        record(self.results, test=nodeid, seconds=seconds, **outcome, **more)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--series-results")


def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    # xdist's controller runs no test, so it would see no failure. It is known only by now.
    if not config.pluginmanager.has_plugin("dsession"):
        config.pluginmanager.register(Recorder(config.getoption("series_results")))
