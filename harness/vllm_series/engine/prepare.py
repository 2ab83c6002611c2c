"""The two steps with which every run begins."""

from collections.abc import Sequence
from pathlib import Path

from vllm_series.engine.report.results import PatchResult, Status, Step
from vllm_series.engine.run import Run
from vllm_series.engine.step import StepSpec
from vllm_series.series import trailers
from vllm_series.system import console


def _apply(run: Run, _logs: Path) -> Step:
    series = run.snapshot
    run.report.tree = series.tip.tree
    run.report.differences = series.checkout.differences()
    run.report.patches = [
        PatchResult(n, c.subject, trailers.describe_status(c.message), trailers.prose(c.message))
        for n, c in enumerate(series.commits, start=1)
    ]
    return Step(status=Status.PASSED, summary=console.count(len(series.commits), "patch"))


def _build(run: Run, _logs: Path) -> Step:
    run.report.backend = run.patched.backend
    run.report.on_gpu = run.patched.on_gpu
    run.build_both_trees()
    card = f", on {run.card.name}" if run.card else ""
    return Step(status=Status.PASSED, summary=run.patched.backend + card)


APPLY = StepSpec("apply", _apply, essential=True)
BUILD = StepSpec("build", _build, essential=True)


def around(steps: Sequence[StepSpec]) -> list[StepSpec]:
    """Put the apply first, and the build before the first step that needs it."""
    early = [step for step in steps if not step.runs_vllm]
    return [APPLY, *early, BUILD, *(step for step in steps if step.runs_vllm)]
