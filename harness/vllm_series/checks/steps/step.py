"""The one type of step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from msgspec import Struct

from vllm_series.checks.steps.run import Run
from vllm_series.report import results
from vllm_series.report.results import Accuracy, Case, Speed, Status, Step, StepKind


class Result(Struct, frozen=True):
    """What a step found. The scheduler adds its name, its time and whether it was reused."""

    status: Status
    summary: str
    detail: str = ""
    cases: list[Case] = []
    accuracy: Accuracy | None = None
    left_out: dict[str, str] = {}
    excused: bool = False
    speed: Speed | None = None

    @classmethod
    def nothing_to_do(cls, why: str, cases: Sequence[Case] = ()) -> "Result":
        """A skip that does not keep the run from passing."""
        return cls(Status.SKIPPED, why, cases=list(cases), excused=True)

    @classmethod
    def of_tests(cls, cases: list[Case]) -> "Result":
        summary = results.tally(cases) if cases else "no test ran"
        return cls(Status.of(results.all_passed(cases)), summary, cases=cases)


class Slots(Enum):
    """How much of the machine a step needs."""

    ALL = auto()
    # Each of its workers waits for one slot, so it can run beside its neighbours that do the same.
    SHARED = auto()


@dataclass(frozen=True)
class StepSpec:
    name: str
    # It is given a folder for its logs. A `SeriesError` fails the step.
    run: Callable[[Run, Path], Result]
    # Keys for all that decides its result, beyond the tree and the setting. A pass is reused for
    # as long as they are the same. With None, the step is run every time.
    inputs: Callable[[Run, Path], Sequence[str]] | None = None
    slots: Slots = Slots.ALL
    kind: StepKind = StepKind.OTHER
    # Whether it runs vLLM. If not, it can come before the build, and its key has no setting.
    runs_vllm: bool = True
    # Whether the later steps cannot run if this one does not pass.
    essential: bool = False
    # Whether to run it at all, given the report so far.
    is_wanted: Callable[[Run], bool] = lambda _: True
    # Adds to the step's report what is shown and decides nothing. It runs after a reuse too.
    annotate: Callable[[Run, Path, Step], None] | None = None
    # Further lines about it for `check --plan`. It must build and start nothing.
    explain: Callable[[Run], Sequence[str]] = lambda _: ()
