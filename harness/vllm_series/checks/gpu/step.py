"""The step that runs those of upstream's tests which need a card."""

from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from vllm_series.engine.report.results import Status, Step, failures
from vllm_series.engine.run import Run
from vllm_series.engine.step import StepSpec
from vllm_series.testing import listed


class GpuStep(Step):
    noun = "GPU test"
    lists_excused = True  # What can run depends on the card.

    kind: str = "gpu unit"


def _logged(run: Run, logs: Path) -> list[tuple[str, Path]]:
    """Each test gets a process of its own, so that the card's memory is freed between them."""
    return [(test, logs / f"{index}.log") for index, test in enumerate(run.pin.config.unit.gpu)]


def _collect(run: Run, logs: Path) -> GpuStep:
    runtime = run.pool.runtime(run.patched)
    cases = [listed.collect(run.pin, runtime, test, log) for test, log in _logged(run, logs)]
    return replace(GpuStep.of_tests(cases), status=Status.of(not failures(cases)))


def step(ruled_out: Mapping[str, str]) -> StepSpec:
    """`ruled_out` says why each test that cannot run on this card cannot."""

    def perform(run: Run, logs: Path) -> GpuStep:
        cases = []
        for test, log in _logged(run, logs):
            cases += listed.run(run.pin, run.patched, [test], log, gpu=True, ruled_out=ruled_out)
        return GpuStep.of_tests(cases)

    return StepSpec("GPU unit tests", perform, result=GpuStep)


REHEARSED = StepSpec("GPU unit tests, collected only", _collect, result=GpuStep)
