"""What a run found, as plain data. `Report` is the format of report.json."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Final, Literal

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


class Difference(Struct, frozen=True):
    """The first place at which the patched server's output differs from the release's."""

    # Where the prompt is from and how it was sampled, as in "prompts.txt, line 3, greedy".
    where: str
    prompt: str
    # What both servers generated before it, and its number among the tokens, from 1.
    common: str
    token: int | None
    unpatched: str
    patched: str


class Paired(Struct, frozen=True):
    """Two servers' answers to the same documents. Scores and changes are fractions."""

    samples: int
    before: float
    after: float
    lost: int
    gained: int
    change: float
    low: float
    high: float
    p_value: float
    detectable_drop: float | None
    # Whether documents have scores of any size. If not, each is right or wrong.
    is_mean: bool = False


class Basis(StrEnum):
    """What decided a claim."""

    # The replies to the gate's own probes.
    OUTPUTS = "outputs"
    # lm_eval's answers.
    SCORES = "scores"
    # A threshold that the unpatched release misses too, so that no patch is to blame.
    RELEASE = "release"


class Claim(Struct, frozen=True):
    """Something that the gate tested. Only a `gated` claim can fail the run."""

    name: str
    verdict: Status
    reason: str
    gated: bool = True
    paired: Paired | None = None
    difference: Difference | None = None
    # The name of the comparison that it is from.
    comparison: str = ""
    basis: Basis | None = None
    # The smallest faults that the run could have seen.
    sight: str = ""


class Accuracy(Struct, frozen=True):
    model: str
    task: str
    claims: list[Claim]
    notes: list[str] = []


class Measured(Struct, frozen=True, kw_only=True):
    """One measure of speed or memory. Ratios are the patched mean over the unpatched one."""

    name: str
    unit: str
    more_is_better: bool
    verdict: Status
    unpatched: float
    patched: float
    ratio: float | None
    # The ratio's interval. There is none after a single start.
    low: float | None
    high: float | None
    # The worst ratio that passes.
    limit: float
    starts: int
    rounds: int
    # Whether the pin declares a gain; or else why it accepts a cost; and for which patch.
    is_gain: bool = False
    accepted: str = ""
    patch: str = ""


class Speed(Struct, frozen=True):
    model: str
    margin: float
    measures: list[Measured]
    # After a bisect, the patches of which one is the first to cost too much.
    suspects: list[int] = []
    notes: list[str] = []


class Error(Struct, frozen=True):
    """The error that stopped a step."""

    message: str
    hint: str = ""
    missing_prerequisite: bool = False


class StepKind(StrEnum):
    """The steps whose results other code looks for. Any further step is of the kind OTHER."""

    UNIT = "unit"
    GPU_UNIT = "gpu unit"
    LIVE = "live"
    STATIC = "static"
    UPSTREAM = "upstream"
    API = "api"
    PERF = "perf"
    OTHER = "other"


class Step(Struct):
    name: str
    status: Status = Status.NOT_RUN
    summary: str = ""
    seconds: float = 0.0
    detail: str = ""
    cases: list[Case] = []
    # The same cases on the unpatched release. They are shown, and decide nothing.
    unpatched: list[Case] = []
    accuracy: Accuracy | None = None
    error: Error | None = None
    # If the result was saved by an earlier run with the same inputs, when that run was.
    reused: str = ""
    unpatched_reused: str = ""
    kind: StepKind = StepKind.OTHER
    # The test files that there was no time for, each with the reason why it was chosen.
    left_out: dict[str, str] = {}
    # Whether it was skipped because it had nothing that it could test. That fails no run.
    excused: bool = False
    speed: Speed | None = None

    @property
    def holds(self) -> bool:
        return self.status == Status.PASSED or self.excused


class Reach(Struct, frozen=True):
    """Which of a patch's new statements in the package were executed by a test or a probe."""

    statements: int
    executed: int
    # Whether any of its code ran, apart from what merely importing its files runs.
    reached: bool
    # For each file, the first lines of the statements that were not executed.
    missed: dict[str, list[int]] = {}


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
    # None if that was not measured, or if it adds no Python statement to the package.
    reach: Reach | None = None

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

    def first(self, kind: StepKind) -> Step | None:
        return next((step for step in self.steps if step.kind == kind), None)

    @property
    def verdict(self) -> str:
        if self.passed:
            return "passed as a rehearsal" if self.rehearsal else "passed"
        return "failed"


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
