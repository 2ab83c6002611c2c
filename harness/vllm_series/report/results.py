"""What a run found, as plain data. `Report` is the format of report.json."""

from collections import Counter
from collections.abc import Sequence
from typing import Final, Literal

from msgspec import Struct

FORMAT: Final = 1

Outcome = Literal["passed", "failed", "skipped"]
Verdict = Literal["passed", "failed", "inconclusive"]
Status = Literal["passed", "failed", "inconclusive", "skipped"]


class Case(Struct, frozen=True):
    id: str
    outcome: Outcome
    seconds: float = 0.0
    detail: str = ""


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


class Claim(Struct, frozen=True):
    name: str
    verdict: Verdict
    reason: str
    gated: bool = True
    paired: Paired | None = None


class Accuracy(Struct, frozen=True):
    model: str
    task: str
    claims: list[Claim]
    notes: list[str] = []


class Step(Struct):
    name: str
    status: Status = "passed"
    summary: str = ""
    seconds: float = 0.0
    detail: str = ""
    cases: list[Case] = []
    unpatched: list[Case] = []
    accuracy: Accuracy | None = None


class Report(Struct):
    format: Literal[1]
    pin: str
    started: str
    backend: str = ""
    tree: str = ""
    differences: list[str] = []
    steps: list[Step] = []
    passed: bool = False


def tally(cases: Sequence[Case]) -> str:
    counts = Counter(case.outcome for case in cases)
    skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
    return f"{counts['passed']} passed, {counts['failed']} failed{skipped}"


def all_passed(cases: Sequence[Case]) -> bool:
    """Running no test, or skipping every one, is not passing."""
    outcomes = {case.outcome for case in cases}
    return "passed" in outcomes and "failed" not in outcomes
