"""The step that runs the series' own tests, and those of upstream's that the pin lists."""

from collections import Counter
from pathlib import Path

from msgspec.structs import replace

from vllm_series.checks import unit
from vllm_series.checks.steps.run import Run
from vllm_series.checks.steps.step import Result, Slots, StepSpec
from vllm_series.report.results import Status, StepKind
from vllm_series.system import console


def _run(run: Run, logs: Path) -> Result:
    own = run.snapshot.own_tests
    if not (own or run.pin.config.unit.upstream):
        return Result.nothing_to_do("the series has no test of its own, and the pin lists none")
    with console.progress("Unit tests"):
        runtime = run.pool.runtime(run.tracer.recording(run.sharing(run.patched), logs))
        cases = unit.run_shared_out(run.pin, runtime, [*own, *run.pin.config.unit.upstream], logs)
    found = Result.of_tests(cases)
    skipped = [case.id for case in unit.unexcused_skips(cases, own)]
    if skipped and found.status == Status.PASSED:
        advice = (
            f"The series' own {console.some(skipped)} did not run. If that is right here, "
            f"list it under [unit] in {run.pin.file}, as `gpu` or `unavailable`."
        )
        return replace(found, status=Status.INCONCLUSIVE, detail=advice)
    return found


def _explain(run: Run) -> list[str]:
    own = Counter(test.partition("::")[0] for test in run.snapshot.own_tests)
    return [
        *(f"{path}: {console.count(n, 'test')} of the series' own" for path, n in own.items()),
        *(f"{test}: the pin lists it" for test in run.pin.config.unit.upstream),
    ]


STEP = StepSpec("unit tests", _run, lambda *_: [], Slots.SHARED, StepKind.UNIT, explain=_explain)
