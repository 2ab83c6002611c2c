"""What the speed gate found, and how that is shown."""

import math
from collections.abc import Iterator

from msgspec import Struct, to_builtins

from vllm_series.engine.report.results import Case, Report, Status, Step
from vllm_series.system import console


def _amount(value: float, unit: str) -> str:
    return f"{value:,.0f} {unit}" if value >= 1000 else f"{value:.3g} {unit}"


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

    @property
    def row(self) -> tuple[str, ...]:
        required = f"at {'least' if self.more_is_better else 'most'} {self.limit:.3f}"
        if self.is_gain:
            required += ", a declared gain"
        if self.accepted:
            required += f", since {self.accepted}"
        return (
            self.name,
            _amount(self.unpatched, self.unit),
            _amount(self.patched, self.unit),
            "none" if self.ratio is None else f"{self.ratio:.3f}",
            "none" if self.low is None else f"{self.low:.3f} to {self.high:.3f}",
            required,
            self.verdict,
        )

    @property
    def sentence(self) -> str:
        name, unpatched, patched, ratio, interval, required, _ = self.row
        return (
            f"{name}: {unpatched} unpatched, {patched} patched. "
            f"The ratio is {ratio} ({interval}), and must be {required}."
        )


class Speed(Struct, frozen=True):
    model: str
    margin: float
    measures: list[Measured]
    # After a bisect, the patches of which one is the first to cost too much.
    suspects: list[int] = []
    notes: list[str] = []


class SpeedStep(Step):
    topic = "speed"
    template = "checks/speed/section.html.j2"
    header = ("Measure", "Unpatched", "Patched", "Ratio", "Interval", "Must be", "Result")

    kind: str = "perf"
    speed: Speed | None = None

    @property
    def measures(self) -> list[Measured]:
        return self.speed.measures if self.speed else []

    def covers(self) -> str:
        return "speed and memory"

    def lines(self, report: Report) -> Iterator[str]:
        """Yield the patch that is to blame, if that is known, and then each failure."""
        if self.speed and self.speed.suspects:
            named = " or ".join(map(report.name_patch, self.speed.suspects))
            yield f"The cost first shows at {named}."
        yield from (found.sentence for found in self.measures if found.verdict == Status.FAILED)

    def problems(self, report: Report) -> list[tuple[str, str]]:
        return [(line, "") for line in self.lines(report)]

    def print_table(self) -> None:
        if self.speed:
            console.table(self.header, (found.row for found in self.measures))
            console.out("".join(f"{note}\n" for note in self.speed.notes))

    def junit_cases(self) -> list[Case]:
        return [
            Case(m.name, Status.of(m.verdict == Status.PASSED), 0, f"{m.verdict}: {m.sentence}")
            for m in self.measures
        ]

    @staticmethod
    def place(ratio: float) -> float:
        """Return where a ratio lies across the plot of speed."""
        return round(300 + 270 * math.log2(min(max(ratio, 0.5), 2)), 1)


def as_json(report: Report) -> dict[str, object]:
    """Return what `perf --json` prints."""
    last = report.steps[-1]
    figures = to_builtins(last.speed) if isinstance(last, SpeedStep) else None
    return {"format": 1, "pin": report.pin, "verdict": last.status, **(figures or {"measures": []})}
