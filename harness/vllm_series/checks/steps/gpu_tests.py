"""The step that runs those of upstream's tests which need a card."""

from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from vllm_series.checks import unit
from vllm_series.checks.steps.run import Run
from vllm_series.checks.steps.step import Result, StepSpec
from vllm_series.report.results import Status, StepKind, failures


def _logged(run: Run, logs: Path) -> list[tuple[str, Path]]:
    """Each test gets a process of its own, so that the card's memory is freed between them."""
    return [(test, logs / f"{index}.log") for index, test in enumerate(run.pin.config.unit.gpu)]


def _collect(run: Run, logs: Path) -> Result:
    runtime = run.pool.runtime(run.patched)
    cases = [unit.collect(run.pin, runtime, test, log) for test, log in _logged(run, logs)]
    return replace(Result.of_tests(cases), status=Status.of(not failures(cases)))


def step(ruled_out: Mapping[str, str]) -> StepSpec:
    """`ruled_out` says why each test that cannot run on this card cannot."""

    def perform(run: Run, logs: Path) -> Result:
        cases = []
        for test, log in _logged(run, logs):
            cases += unit.run(run.pin, run.patched, [test], log, gpu=True, ruled_out=ruled_out)
        return Result.of_tests(cases)

    return StepSpec("GPU unit tests", perform, kind=StepKind.GPU_UNIT)


REHEARSED = StepSpec("GPU unit tests, collected only", _collect, kind=StepKind.GPU_UNIT)
