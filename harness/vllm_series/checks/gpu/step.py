"""The step that runs those of upstream's tests which need a card."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from vllm_series.engine.report.results import Case, Status, Step, failures
from vllm_series.engine.run import Run
from vllm_series.engine.step import StepSpec
from vllm_series.testing import listed, own
from vllm_series.testing.comparison import compare
from vllm_series.testing.worker import Job, Worker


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


def _against_release(run: Run, jobs: list[Job], log: Path) -> list[Case]:
    """A test that is flaky, or whose download fails, does so without the series too."""
    built = [run.coverage.recording(run.patched, log.with_suffix("")), run.unpatched]
    if card := run.card:
        built = [one.with_default_share(card.free_gib, card.total_gib) for one in built]
    folder = run.pin.config.unit.folder
    is_new = own.is_new_since(run.snapshot.repo, run.snapshot.base)
    with (
        Worker(built[0].compiling(), folder, log) as patched,
        Worker(built[1].compiling(), folder, log.with_suffix(".unpatched.log")) as release,
    ):
        return [one.case for job in jobs for one in compare(job, patched, release, is_new)]


def step(ruled_out: Mapping[str, str]) -> StepSpec:
    """`ruled_out` says why each test that cannot run on this card cannot."""

    def perform(run: Run, logs: Path) -> GpuStep:
        reasons = listed.barred(run.pin, gpu=True, ruled_out=ruled_out)
        cases = []
        for test, log in _logged(run, logs):
            run_jobs = partial(_against_release, run, log=log)
            cases += listed.run_with(run_jobs, run.patched.tree, [test], reasons)
        if all(case.excused for case in cases):
            return GpuStep.nothing_to_do("none of them can run here", cases)
        return GpuStep.of_tests(cases)

    return StepSpec("GPU unit tests", perform, result=GpuStep)


REHEARSED = StepSpec("GPU unit tests, collected only", _collect, result=GpuStep)
