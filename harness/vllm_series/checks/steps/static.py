"""The step that finds out, without running anything, whether the patched code holds together."""

from pathlib import Path

from vllm_series.checks.static import examine
from vllm_series.checks.steps.run import Run
from vllm_series.checks.steps.step import Result, StepSpec
from vllm_series.report.results import Status, StepKind
from vllm_series.system import console


def _inputs(run: Run, _logs: Path) -> list[str]:
    return [run.snapshot.base, run.pin.config.python, repr(run.pin.config.static)]


def _run(run: Run, _logs: Path) -> Result:
    series = run.snapshot
    with examine.examiner(series.repo, run.project) as examiner:
        flaws = examiner.worse(series.base, series.tip.id)
        blamed = examiner.blame(series.base, series.history, flaws) if flaws else []
    if not flaws:
        changed = series.repo.changed(series.base, series.tip.id)
        count = console.count(sum(path.endswith(".py") for path in changed), "changed Python file")
        return Result(Status.PASSED, f"nothing is missing in {count}")
    cases = [flaw.as_case(number) for number, flaw in blamed]
    summary = f"{console.count(len(flaws), 'fault')} that the release does not have"
    return Result(Status.FAILED, summary, examine.how_to_accept(run.pin), cases)


STEP = StepSpec("static", _run, _inputs, kind=StepKind.STATIC, runs_vllm=False, essential=True)
