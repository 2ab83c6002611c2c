"""The step that runs those of upstream's tests which bear on the series."""

from pathlib import Path

from msgspec.structs import replace

from vllm_series.build import backends
from vllm_series.build.runtime import Runtime
from vllm_series.checks.upstream.setup import UpstreamSetup
from vllm_series.checks.upstream.trial import Trial
from vllm_series.engine import bisect, cache_key
from vllm_series.engine.report.results import Case, Status, Step, failures
from vllm_series.engine.run import Run
from vllm_series.engine.step import Slots, StepSpec
from vllm_series.system import console, hints

# Finding the patch to blame runs the tests several times, so it is done for only this many.
_MOST_BLAMED = 20


class UpstreamStep(Step):
    noun = "upstream test"

    kind: str = "upstream"


def _blamed(run: Run, trial: Trial, cases: list[Case]) -> list[Case]:
    # One test of each file goes first, as different files tend to have different causes.
    failed = [case.id for case in failures(cases)]
    firsts = {test.partition("::")[0]: test for test in reversed(failed)}
    tests = list(dict.fromkeys([*firsts.values(), *failed]))[:_MOST_BLAMED]

    def failing_at(built: Runtime, number: int) -> dict[str, bool]:
        runtime = run.pool.runtime(run.sharing(built), trial.runner.variables)
        return trial.repeat(runtime, tests, f"patch-{number}")

    found = bisect.blame(run, "upstream", tests, failing_at)
    return [replace(case, patch=found.patch(case.id)) for case in cases]


def step(*, thorough: bool) -> StepSpec:
    def setup(run: Run) -> UpstreamSetup:
        return UpstreamSetup(run.project, run.patched.on_gpu)

    def inputs(run: Run, _logs: Path) -> list[str]:
        runner = setup(run).runner([], setup(run).variables(run.snapshot.repo, run.inputs))
        return [run.snapshot.base, repr((setup(run).settings, runner, thorough))]

    def perform(run: Run, logs: Path) -> UpstreamStep:
        series = run.snapshot
        if not (chosen := setup(run).choose(series.repo, series.base, series.tip.id)):
            return UpstreamStep.nothing_to_do("none bears on the series")
        runner = setup(run).runner(
            series.own_tests, setup(run).variables(run.snapshot.repo, run.inputs)
        )
        release = run.pool.runtime(run.sharing(run.unpatched), runner.variables)
        key = cache_key.key(run.inputs, run.pin, run.unpatched) + series.base
        trial = Trial(runner, setup(run).budget(thorough=thorough), logs, run.store, release, key)
        recorded = run.coverage.recording(run.sharing(run.patched), logs)
        patched = run.pool.runtime(recorded, runner.variables)
        workers = patched.capacity() if thorough else max(1, patched.capacity() // 2)
        with console.progress("Upstream's tests"):
            tried = trial.run(patched, chosen, workers)
        if failures(tried.cases):
            cases = _blamed(run, trial, tried.cases)
            return UpstreamStep(
                status=Status.FAILED, summary=tried.summary, cases=cases, left_out=tried.left_out
            )
        if not any(case.outcome == Status.PASSED for case in tried.cases):
            found = UpstreamStep.nothing_to_do("none of those chosen can run here", tried.cases)
            return replace(found, left_out=tried.left_out)
        return UpstreamStep(
            status=Status.PASSED, summary=tried.summary, cases=tried.cases, left_out=tried.left_out
        )

    def explain(run: Run) -> list[str]:
        series = run.snapshot
        planned = UpstreamSetup(run.project, backends.is_for_gpu(run.pin, run.backend))
        chosen = planned.choose(series.repo, series.base, series.tip.id)
        lines = [f"{one.path}: {one.reason}" for one in chosen]
        if chosen and (seconds := planned.budget(thorough=thorough).seconds):
            everything = hints.option("thorough", True)
            lines.insert(0, f"In this order, for {seconds:g} s; {everything} runs them all.")
        return lines or ["None bears on the series."]

    return StepSpec(
        "upstream tests", perform, inputs, Slots.SHARED, result=UpstreamStep, explain=explain
    )
