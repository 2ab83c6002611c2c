"""What a run found, as plain data. `Report` is the format of report.json."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import ClassVar, Final, Literal, Self, TypeVar

from msgspec import Struct

FORMAT: Final = 2


class Status(StrEnum):
    """The result of a test, a claim or a step. Each member equals its text in report.json."""

    PASSED = "passed"
    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"
    SKIPPED = "skipped"
    # A step starts as this, and keeps it unless it earns another.
    NOT_RUN = "not run"

    @classmethod
    def of(cls, passed: bool) -> "Status":
        return cls.PASSED if passed else cls.FAILED


class Cause(StrEnum):
    """What kind of error failed a test. It is decided by the exception's type."""

    OTHER = ""
    # No network, memory, disk or package, or a server that was killed.
    ENVIRONMENT = "environment"
    # An import, name or syntax error.
    NAME = "name"


class Case(Struct, frozen=True):
    """One test. `detail` is its failure, or the reason why it was skipped."""

    id: str
    outcome: Status
    seconds: float = 0.0
    detail: str = ""
    # Whether it is known why this skipped test cannot run here.
    excused: bool = False
    # For a failure, the number of the patch that is to blame, or 0 if that is not known.
    patch: int = 0
    cause: Cause = Cause.OTHER


class Error(Struct, frozen=True):
    """The error that stopped a step."""

    message: str
    hint: str = ""
    missing_prerequisite: bool = False


class Step(Struct):
    """What one step found. Each check has a subclass, which adds its own data and shows it."""

    # What one of its cases is called, as in "3 unit tests".
    noun: ClassVar[str] = ""
    # What a run without this step has not covered.
    topic: ClassVar[str] = ""
    # Whether it runs the patches' own tests, so that the report has a table of the patches.
    tests_patches: ClassVar[bool] = False
    # Whether the summary lists the skipped cases that are excused, too.
    lists_excused: ClassVar[bool] = False
    # Its section of report.html, by its path in the package.
    template: ClassVar[str] = ""

    name: str = ""
    status: Status = Status.NOT_RUN
    summary: str = ""
    seconds: float = 0.0
    detail: str = ""
    cases: list[Case] = []
    # The same cases on the unpatched release. They are shown, and decide nothing.
    unpatched: list[Case] = []
    error: Error | None = None
    # If the result was saved by an earlier run with the same inputs, when that run was.
    reused: str = ""
    unpatched_reused: str = ""
    kind: str = "other"
    # The test files that were not run to their end, each with the reason why it was chosen.
    left_out: dict[str, str] = {}
    # Whether it was skipped because it had nothing that it could test. That fails no run.
    excused: bool = False
    # How its servers ran the model: "eager", or "compiled" as vLLM does by default.
    mode: str = ""

    @classmethod
    def nothing_to_do(cls, why: str, cases: Sequence[Case] = ()) -> Self:
        """A skip that does not keep the run from passing."""
        return cls(status=Status.SKIPPED, summary=why, cases=list(cases), excused=True)

    @classmethod
    def of_tests(cls, cases: list[Case]) -> Self:
        summary = tally(cases) if cases else "no test ran"
        return cls(status=Status.of(all_passed(cases)), summary=summary, cases=cases)

    @property
    def is_ok(self) -> bool:
        return self.status == Status.PASSED or self.excused

    def covers(self) -> str:
        """Say what it has checked apart from its cases, as in "accuracy on gsm8k"."""
        return ""

    def lines(self, report: "Report") -> Iterable[str]:
        """Return its own lines for the terminal."""
        return ()

    def print_table(self) -> None:
        """Print its own table, which goes above that of the steps."""

    def problems(self, report: "Report") -> Iterable[tuple[str, str]]:
        """Return what did not pass apart from its cases: a headline and evidence for each."""
        return ()

    def junit_cases(self) -> list[Case]:
        return list(self.cases)


AnyStep = TypeVar("AnyStep", bound=Step)


class Reach(Struct, frozen=True):
    """Which of a patch's new statements and changed functions a test or a probe executed."""

    statements: int
    executed: int
    # Whether any of its changed functions ran, in a server or in a test that passed.
    reached: bool
    # For each file, the first lines of the statements that were not executed.
    missed: dict[str, list[int]] = {}
    functions: int = 0
    missed_functions: list[str] = []
    # The steps that ran some of its changed functions.
    ran_by: list[str] = []


class PatchResult(Struct):
    """One patch, with those of the run's results that are its own."""

    number: int
    subject: str
    upstream: str
    purpose: str = ""
    # Its tests on the whole series, and on the patch before it, if `prove` has run them there.
    tests: list[Case] = []
    tests_before: list[Case] = []
    # Its live cases on the whole series, and on the unpatched release.
    live: list[Case] = []
    live_before: list[Case] = []
    # The failures of other steps that were traced to it.
    blamed: list[Case] = []
    # None if that was not measured, or if it changes no Python code of the package.
    reach: Reach | None = None
    # In words, what ran its changed code, or why nothing had to.
    tested_by: str = ""

    @property
    def failed(self) -> bool:
        return bool(failures([*self.tests, *self.live, *self.blamed]))


class Report(Struct):
    """The result of `check`, `eval` or `test-gpu`."""

    format: Literal[1, 2]
    pin: str
    started: str
    backend: str = ""
    # The git id of the files that were checked.
    tree: str = ""
    # How those files differ from the patch files.
    differences: list[str] = []
    steps: list[Step] = []
    passed: bool = False
    # Whether this was `test-gpu` with no GPU. It then says nothing of how a GPU would do.
    rehearsal: bool = False
    patches: list[PatchResult] = []
    # A key for the content of each other input that was tested, by its name.
    inputs: dict[str, str] = {}
    # The inputs that could not be hashed. With any, no result was reused or saved.
    unhashable: list[str] = []
    on_gpu: bool = False
    # The command that repeats the run, if it was started from the command line.
    command: str = ""
    # The topics of the checks that were no part of this run, such as "speed".
    not_checked: list[str] = []
    # Whether every step passed, but nothing ran the code of some patch.
    incomplete: bool = False
    # Whether this was `check --quick`, which can find a fault, and never passes.
    quick: bool = False
    interrupted: bool = False

    def first(self, kind: type[AnyStep]) -> AnyStep | None:
        return next((step for step in self.steps if isinstance(step, kind)), None)

    def name_patch(self, number: int) -> str:
        if number > len(self.patches):
            return "the changes that are not committed"
        return f'patch {number}, "{self.patches[number - 1].subject}"'

    @property
    def verdict(self) -> str:
        if self.passed:
            return "passed as a rehearsal" if self.rehearsal else "passed"
        if self.interrupted:
            return "interrupted"
        if self.quick and all(step.is_ok for step in self.steps):
            return "nothing found"
        return "incomplete" if self.incomplete else "failed"


def overall(statuses: Iterable[Status]) -> Status:
    """Return `passed` only if there is at least one status, and every one is `passed`."""
    found = set(statuses)
    if Status.FAILED in found:
        return Status.FAILED
    return Status.PASSED if found == {Status.PASSED} else Status.INCONCLUSIVE


def failures(cases: Iterable[Case]) -> list[Case]:
    return [case for case in cases if case.outcome == Status.FAILED]


def tally(cases: Sequence[Case]) -> str:
    counts = Counter(case.outcome for case in cases)
    skipped = f", {counts[Status.SKIPPED]} skipped" if counts[Status.SKIPPED] else ""
    return f"{counts[Status.PASSED]} passed, {counts[Status.FAILED]} failed{skipped}"


def all_passed(cases: Sequence[Case]) -> bool:
    """Return whether no test failed and at least one ran."""
    return {case.outcome for case in cases} - {Status.SKIPPED} == {Status.PASSED}


def error_line(case: Case) -> str:
    """Return the most telling line of a failure: pytest's first `E` line, or else the exception."""
    lines = [line for line in case.detail.splitlines() if line.strip()]
    marked = [line[1:].strip() for line in lines if line.startswith("E ")]
    raised = [line for line in lines if re.match(r"\s*[\w.]+(Error|Exception): ", line)]
    return (marked[:1] or raised[-1:] or lines[-1:] or [""])[0].strip()
