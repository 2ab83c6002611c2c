"""The step that finds the first patch at which a run of the gate fails."""

from pathlib import Path

from vllm_series.checks.accuracy import bisect
from vllm_series.checks.accuracy.plan import Plan
from vllm_series.checks.steps import accuracy
from vllm_series.checks.steps.run import Run
from vllm_series.checks.steps.step import Result, StepSpec
from vllm_series.pins.pin import Engine
from vllm_series.report import text
from vllm_series.report.results import Status, Step


def step(name: str, gate: StepSpec, chosen: Plan, engine: Engine) -> StepSpec:
    """It runs only if the step `gate` fails. Uncommitted changes count as one last patch."""

    def gated(run: Run) -> Step:
        return next(done for done in run.report.steps if done.name == gate.name)

    def perform(run: Run, logs: Path) -> Result:
        series = run.snapshot
        subjects = [commit.subject for commit in series.commits]
        if series.has_uncommitted:
            subjects.append("the changes that are not committed")
        failed = gated(run).accuracy
        if not (failed and subjects):
            return _NOTHING
        with run.earlier("bisect") as built_at:
            observer = accuracy.observer(run, chosen, engine, logs)[0]
            release = run.for_servers(run.unpatched, engine)
            found = bisect.run(
                observer, failed, subjects, release, lambda n: run.for_servers(built_at(n), engine)
            )
        return _blame(found, subjects) if found else _NOTHING

    return StepSpec(name, perform, is_wanted=lambda run: gated(run).status == Status.FAILED)


_NOTHING = Result(Status.SKIPPED, "there is no failed comparison to bisect")


def _blame(found: bisect.Bisection, subjects: list[str]) -> Result:
    named = [f'patch {number}, "{subjects[number - 1]}"' for number in found.suspects]
    summary = f"the gate first fails at {' or '.join(named)}"
    lines = [*found.notes, text.headline(found.claim), *text.evidence(found.claim)]
    detail = "\n".join([f"\nBisected: {summary}", *(f"  {line}" for line in lines)])
    return Result(Status.FAILED, summary, detail)
