"""What a check hands to the scheduler."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any

from vllm_series.engine.report.results import Step
from vllm_series.engine.run import Run


class Slots(Enum):
    """How much of the machine a step needs."""

    ALL = auto()
    # Each of its workers waits for one slot, so it can run beside neighbours that do the same.
    SHARED = auto()
    # It is a single worker. As many such steps run at once as the machine has room for.
    ONE = auto()


@dataclass(frozen=True)
class StepSpec:
    name: str
    # It is given a folder for its logs. A `SeriesError` fails the step.
    run: Callable[[Run, Path], Step]
    # Keys for all that decides its result, beyond the tree and `Run.cache_key`. A pass is reused
    # for as long as they are the same. With None, the step is run every time.
    inputs: Callable[[Run, Path], Sequence[str]] | None = None
    slots: Slots = Slots.ALL
    # The class of what `run` returns.
    result: type[Step] = Step
    # Whether it runs vLLM. If not, it can come before the build, which then is not in its key.
    runs_vllm: bool = True
    # Whether it tests the whole series. If not, its `inputs` must name the trees that it tests.
    whole_series: bool = True
    # Whether the later steps cannot run if this one does not pass.
    essential: bool = False
    # Whether to run it at all, given the report so far.
    is_wanted: Callable[[Run], bool] = lambda _: True
    # Adds to the report what is shown and decides nothing. It runs after a reuse too.
    annotate: Callable[[Run, Path, Any], None] | None = None
    # Further lines about it for `check --plan`. It must build and start nothing.
    explain: Callable[[Run], Sequence[str]] = lambda _: ()
