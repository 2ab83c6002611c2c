"""The step that runs live tests against real servers."""

from collections.abc import Sequence
from pathlib import Path

from vllm_series.checks.live.runner import LiveTests
from vllm_series.engine.report import results
from vllm_series.engine.report.results import Step
from vllm_series.engine.run import Run
from vllm_series.engine.step import Slots, StepSpec
from vllm_series.pins.pin import Engine
from vllm_series.series import trailers
from vllm_series.system import console
from vllm_series.testing.results import among


class LiveStep(Step):
    noun = "live case"
    tests_patches = True

    kind: str = "live"


def step(
    name: str, engine: Engine, *, compare: bool, cases: Sequence[str], fills_rows: bool
) -> StepSpec:
    """Return the step for these `cases`. With `compare`, also show how the release does.

    With `fills_rows`, its results are those that the report shows for each patch.
    """
    title = name[0].upper() + name[1:]

    def tests(run: Run) -> LiveTests:
        return LiveTests(run.project, run.inputs, cases, engine.traits)

    def inputs(run: Run, _logs: Path) -> list[str]:
        return [tests(run).key, run.for_servers(run.patched, engine).identity]

    def perform(run: Run, logs: Path) -> LiveStep:
        with console.progress(title):
            runtime = run.coverage.recording(run.for_servers(run.patched, engine), logs)
            found = LiveStep.of_tests(tests(run).run(run.pool.runtime(runtime), logs))
        found.mode = runtime.mode()
        return found

    def add_release(run: Run, logs: Path, done: LiveStep) -> None:
        runtime = run.for_servers(run.unpatched, engine)
        with console.progress(f"{title}, unpatched"):
            found = tests(run).on_release(runtime, logs / "unpatched", run.store, run.pool)
        done.unpatched, done.unpatched_reused = found
        done.summary += f" (unpatched: {results.tally(done.unpatched)})"

    def annotate(run: Run, logs: Path, done: LiveStep) -> None:
        if compare and done.cases:
            add_release(run, logs, done)
        if fills_rows:
            for row, commit in zip(run.report.patches, run.snapshot.commits, strict=True):
                row.live = among(done.cases, trailers.live_cases(commit.message))
                row.live_before = among(done.unpatched, trailers.live_cases(commit.message))

    return StepSpec(name, perform, inputs, Slots.SHARED, LiveStep, annotate=annotate)
