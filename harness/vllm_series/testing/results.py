"""What became of each test, as injected/pytest_plugins/series_recorder.py wrote it down."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path

import msgspec
from msgspec.structs import replace

from vllm_series import injected
from vllm_series.engine.report.results import Case, Cause, Status

PLUGINS = injected.FOLDER / "pytest_plugins"
# The id of a failure of pytest itself.
WHOLE_RUN = "pytest"


class Outcome(StrEnum):
    STARTED = "started"
    COLLECTED = "collected"
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    # A guard ended it, since it reached for the network, a server or a model's weights.
    CANNOT_RUN = "cannot run"
    TOO_SLOW = "too slow"


class Result(msgspec.Struct, frozen=True):
    """One test, or a whole file that could not be loaded."""

    test: str
    outcome: Outcome
    seconds: float = 0
    # What the test lacked, or why it skipped itself, if that is known.
    reason: str = ""
    detail: str = ""
    cause: Cause = Cause.OTHER
    # The types of its exceptions, and the function that raised the first.
    signature: str = ""
    # The changed functions that it ran, by their numbers in engine/coverage.py.
    reached: list[int] = []
    # Whether its own source has one of the names that were asked for.
    has_name: bool = False
    # Whether it, or an earlier test of its file, has read a stand-in for a model.
    read_stand_in: bool = False

    @property
    def passed(self) -> bool:
        return self.outcome is Outcome.PASSED

    @property
    def lacks_something(self) -> bool:
        return self.outcome is Outcome.CANNOT_RUN or self.cause is Cause.ENVIRONMENT

    def as_case(self) -> Case:
        if self.passed:
            return Case(self.test, Status.PASSED, self.seconds)
        if self.outcome in (Outcome.SKIPPED, Outcome.CANNOT_RUN):
            return Case(self.test, Status.SKIPPED, self.seconds, self.reason)
        detail = self.detail or self.reason
        return Case(self.test, Status.FAILED, self.seconds, detail, cause=self.cause)


def read(path: Path) -> list[Result]:
    """Return the results in the order in which the tests began."""
    lines = msgspec.json.Decoder(Result).decode_lines(path.read_bytes()) if path.exists() else []
    return [
        replace(last, outcome=Outcome.FAILED, detail="pytest ended during this test")
        if last.outcome is Outcome.STARTED
        else last
        for last in {line.test: line for line in lines}.values()
    ]


def file_of(test: str) -> str:
    return test.partition("::")[0]


def belongs_to(node: str, selector: str) -> bool:
    """Whether a test id is `selector`, or lies within that folder, file, class or function."""
    return node == selector or node.startswith(tuple(selector + mark for mark in ("::", "[", "/")))


def overlaps(one: str, other: str) -> bool:
    return belongs_to(one, other) or belongs_to(other, one)


def among(cases: Sequence[Case], names: Sequence[str]) -> list[Case]:
    """Return the cases that lie within one of `names`, or that stand for a file that holds one."""
    return [case for case in cases if any(overlaps(case.id, name) for name in names)]
