"""What the accuracy gate found, and how that is shown."""

import itertools
import math
from collections.abc import Iterator
from enum import StrEnum

from msgspec import Struct, field

from vllm_series.engine.report.results import Case, Report, Status, Step


def _short(text: str, most: int = 300) -> str:
    return repr(text) if len(text) <= most else f"... {text[-most:]!r}"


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

    @property
    def lines(self) -> list[str]:
        token = f", token {self.token}" if self.token else ""
        return [
            f"First difference: {self.where}{token}",
            f"  prompt:    {_short(self.prompt)}",
            *([f"  after:     {_short(self.common)}"] if self.common else []),
            f"  unpatched: {self.unpatched}",
            f"  patched:   {self.patched}",
        ]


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

    @property
    def figures(self) -> str:
        smallest = "none" if self.detectable_drop is None else f"{self.detectable_drop:.3f}"
        return (
            f"{self.before:.3f} -> {self.after:.3f} on {self.samples} samples, "
            f"change {self.change:+.3f} [{self.low:+.3f}, {self.high:+.3f}], "
            f"lost {self.lost}, gained {self.gained}, p = {self.p_value:.3g}, "
            f"smallest detectable drop {smallest}"
        )


class Basis(StrEnum):
    """What decided a claim."""

    # The replies to the gate's own requests.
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
    sensitivity: str = field(default="", name="sight")

    @property
    def headline(self) -> str:
        return f"{self.name}: {self.verdict}{'' if self.gated else ', not gated'} ({self.reason})"

    @property
    def evidence(self) -> list[str]:
        """The lines that go under the headline."""
        lines = [self.paired.figures] if self.paired else []
        if self.difference:
            lines += self.difference.lines
        if self.sensitivity:
            lines.append(f"This run could have seen {self.sensitivity}.")
        return lines


class Accuracy(Struct, frozen=True):
    model: str
    task: str
    claims: list[Claim]
    notes: list[str] = []


class AccuracyStep(Step):
    topic = "accuracy"
    template = "checks/accuracy/section.html.j2"

    kind: str = "accuracy"
    accuracy: Accuracy | None = None

    @property
    def claims(self) -> list[Claim]:
        return self.accuracy.claims if self.accuracy else []

    def covers(self) -> str:
        return f"accuracy on {self.accuracy.task}" if self.accuracy else ""

    def lines(self, report: Report) -> Iterator[str]:
        if self.accuracy:
            yield f"\n{self.name}: {self.accuracy.task} on {self.accuracy.model}"
            for claim in self.claims:
                yield f"  {claim.headline}"
                yield from (f"    {line}" for line in claim.evidence)
            yield from (f"  {note}" for note in self.accuracy.notes)

    def problems(self, report: Report) -> Iterator[tuple[str, str]]:
        for claim in self.claims:
            if claim.gated and claim.verdict != Status.PASSED:
                yield claim.headline, "\n".join(claim.evidence)

    def junit_cases(self) -> list[Case]:
        cases = []
        for claim in self.claims:
            outcome = Status.of(claim.verdict == Status.PASSED) if claim.gated else Status.SKIPPED
            lines = [*claim.evidence, f"{claim.verdict}: {claim.reason}"]
            cases.append(Case(claim.name, outcome, detail="\n".join(lines)))
        return cases

    @staticmethod
    def ticks(low: float, high: float) -> list[float]:
        """Return round values for an axis that spans zero, `low` and `high`."""
        low = min(low, -0.01)
        high = max(high, 0.01)
        steps = (digit * 10.0**power for power in itertools.count(-2) for digit in (1, 2, 5))
        step = next(step for step in steps if (high - low) / step <= 8)
        return [n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)]
