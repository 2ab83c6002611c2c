"""The step that runs the series' own tests, and those of upstream's that the pin lists."""

from collections import Counter
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from vllm_series.checks.unit import by_patch
from vllm_series.engine.report.results import Case, Status, Step
from vllm_series.engine.run import Run
from vllm_series.engine.step import Slots, StepSpec
from vllm_series.system import console, process
from vllm_series.testing import listed, stand_ins
from vllm_series.testing.pytest_run import among, belongs_to


class UnitStep(Step):
    noun = "unit test"
    tests_patches = True

    kind: str = "unit"


def _with_stand_ins(run: Run) -> dict[str, str]:
    """Return the variables for the tests that the pin lets use stand-ins for their models."""
    if run.patched.on_gpu or not run.pin.config.unit.with_stand_ins:
        return {}
    return stand_ins.variables(run.project, run.snapshot.repo, run.inputs)


def _cases(run: Run, tests: list[str], logs: Path) -> list[Case]:
    names = run.pin.config.unit.with_stand_ins
    light = [test for test in tests if any(belongs_to(test, name) for name in names)]
    usual = [test for test in tests if test not in light]
    runtime = run.coverage.recording(run.sharing(run.patched), logs)
    groups = [(run.pool.runtime(runtime), usual, logs)]
    if light:
        warm = run.pool.runtime(runtime, _with_stand_ins(run))
        groups.append((warm, light, logs / "with-stand-ins"))
    # Where there are slots, both wait for theirs from the start, or the live tests would take them.
    at_once = len(groups) if run.slots else 1
    run_group = partial(listed.run_shared_out, run.pin, beside=at_once - 1)
    found = process.in_parallel(lambda group: run_group(*group), groups, at_once)
    return [case for cases in found for case in cases]


def _run(run: Run, logs: Path) -> UnitStep:
    own = run.snapshot.own_tests
    if not (own or run.pin.config.unit.upstream):
        return UnitStep.nothing_to_do("the series has no test of its own, and the pin lists none")
    with console.progress("Unit tests"):
        cases = _cases(run, [*own, *run.pin.config.unit.upstream], logs)
    found = UnitStep.of_tests(cases)
    skipped = [case.id for case in listed.unexcused_skips(cases, own)]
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


def _inputs(run: Run, _logs: Path) -> list[str]:
    return [repr(_with_stand_ins(run))]


def _add_to_patches(run: Run, _logs: Path, done: UnitStep) -> None:
    for row, commit in zip(run.report.patches, run.snapshot.commits, strict=True):
        row.tests = among(done.cases, by_patch.tests_of(run, commit))
        row.tests_before = by_patch.results_without(run.snapshot.repo, commit)


STEP = StepSpec(
    "unit tests", _run, _inputs, Slots.SHARED, UnitStep, annotate=_add_to_patches, explain=_explain
)
