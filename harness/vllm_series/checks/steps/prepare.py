"""The two steps with which every run begins."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from vllm_series.checks.steps.run import Run
from vllm_series.checks.steps.step import Result, StepSpec
from vllm_series.report.results import Status
from vllm_series.system import console


def _apply(run: Run, _logs: Path) -> Result:
    run.report.tree = run.snapshot.tip.tree
    run.report.differences = run.snapshot.checkout.differences()
    return Result(Status.PASSED, console.count(len(run.snapshot.commits), "patch"))


def _build(run: Run, _logs: Path) -> Result:
    run.report.backend = run.patched.backend
    run.report.on_gpu = run.patched.on_gpu
    with ThreadPoolExecutor() as beside:
        installing = beside.submit(run.tracer.install, run.patched)
        # Both are made now: the first takes the pin's lock, which no other thread holds, and the
        # second hashes the packages before any test uses them.
        _ = run.unpatched, run.setting
    installing.result()
    card = f", on {run.card.name}" if run.card else ""
    return Result(Status.PASSED, run.patched.backend + card)


APPLY = StepSpec("apply", _apply, essential=True)
BUILD = StepSpec("build", _build, essential=True)
