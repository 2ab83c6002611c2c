"""The step that finds out, without running anything, whether the patched code holds together."""

from pathlib import Path

from vllm_series.checks.static import examine
from vllm_series.engine.report.results import Status, Step
from vllm_series.engine.run import Run
from vllm_series.engine.step import StepSpec
from vllm_series.system import console


class StaticStep(Step):
    kind: str = "static"

    def covers(self) -> str:
        return "the static step"


def _inputs(run: Run, _logs: Path) -> list[str]:
    return [run.snapshot.base, run.pin.config.python, repr(run.pin.config.static)]


def _run(run: Run, _logs: Path) -> StaticStep:
    series = run.snapshot
    with examine.checker(series.repo, run.project) as checker:
        flaws = checker.new_flaws(series.base, series.tip.id)
        blamed = checker.blame(series.base, series.history, flaws) if flaws else []
    if not flaws:
        changed = series.repo.changed(series.base, series.tip.id)
        count = console.count(sum(path.endswith(".py") for path in changed), "changed Python file")
        return StaticStep(status=Status.PASSED, summary=f"nothing is missing in {count}")
    cases = [flaw.as_case(number) for number, flaw in blamed]
    summary = f"{console.count(len(flaws), 'fault')} that the release does not have"
    return StaticStep(
        status=Status.FAILED, summary=summary, detail=examine.how_to_accept(run.pin), cases=cases
    )


STEP = StepSpec("static", _run, _inputs, result=StaticStep, runs_vllm=False, essential=True)
