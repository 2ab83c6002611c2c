"""The step that runs live tests against real servers."""

from collections.abc import Sequence
from pathlib import Path

from vllm_series.checks.live import LiveTests
from vllm_series.checks.steps.run import Run
from vllm_series.checks.steps.step import Result, Slots, StepSpec
from vllm_series.pins.pin import Engine
from vllm_series.report import results
from vllm_series.report.results import Step, StepKind
from vllm_series.system import console


def step(name: str, engine: Engine, *, compare: bool, cases: Sequence[str]) -> StepSpec:
    """Return the step for these `cases`. With `compare`, also show how the release does."""
    title = name[0].upper() + name[1:]

    def tests(run: Run) -> LiveTests:
        return LiveTests(run.project, run.inputs, cases, engine.traits)

    def inputs(run: Run, _logs: Path) -> list[str]:
        return [tests(run).key, run.for_servers(run.patched, engine).identity]

    def perform(run: Run, logs: Path) -> Result:
        with console.progress(title):
            runtime = run.tracer.recording(run.for_servers(run.patched, engine), logs)
            return Result.of_tests(tests(run).run(run.pool.runtime(runtime), logs))

    def add_release(run: Run, logs: Path, done: Step) -> None:
        if not (compare and done.cases):
            return
        runtime = run.for_servers(run.unpatched, engine)
        with console.progress(f"{title}, unpatched"):
            found = tests(run).on_release(runtime, logs / "unpatched", run.store, run.pool)
        done.unpatched, done.unpatched_reused = found
        done.summary += f" (unpatched: {results.tally(done.unpatched)})"

    return StepSpec(name, perform, inputs, Slots.SHARED, StepKind.LIVE, annotate=add_release)
