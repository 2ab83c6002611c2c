"""The step that runs the series' own tests, and those of upstream's that the pin lists."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from vllm_series.checks.unit import by_patch
from vllm_series.engine.report.results import Case, Status, Step, failures
from vllm_series.engine.run import Run
from vllm_series.engine.step import Slots, StepSpec
from vllm_series.system import console, process, slots
from vllm_series.testing import listed, own
from vllm_series.testing.results import among, belongs_to, overlaps
from vllm_series.testing.sandbox import Sandbox
from vllm_series.testing.worker import Job


class UnitStep(Step):
    noun = "unit test"
    tests_patches = True

    kind: str = "unit"


def _share(run: Run, jobs: Sequence[Job], logs: Path) -> list[Case]:
    """Run some of the files, in one slot. The tests that the pin lists get real models."""
    unit = run.pin.config.unit
    sandbox = Sandbox.for_run(run)
    is_new = own.is_new_since(run.snapshot.repo, run.snapshot.base)
    inside, outside = (run.coverage.recording(run.patched, logs / name) for name in ("in", "out"))
    cases = []
    with (
        slots.take(run.slots),
        sandbox.worker(inside, logs / "pytest.log") as patched,
        sandbox.outside(outside, logs / "real-models.log") as real,
        sandbox.worker(run.unpatched, logs / "unpatched.log") as release,
    ):
        for job in jobs:
            named = [
                t for t in job.only if any(belongs_to(t, n.rstrip("/")) for n in unit.upstream)
            ]
            if others := [test for test in job.only if test not in named]:
                rest = replace(job, only=others, leave_out=[*job.leave_out, *named])
                cases += own.run_file(rest, sandbox, patched, real, release, is_new)
            if named:
                is_light = any(overlaps(job.path, name) for name in unit.with_stand_ins)
                worker = patched if is_light and not run.patched.on_gpu else real
                cases += [result.as_case() for result in worker.run(replace(job, only=named))]
    return cases


def run_tests(run: Run, tests: Sequence[str], logs: Path) -> list[Case]:
    def run_jobs(jobs: list[Job]) -> list[Case]:
        count = max(1, min(run.patched.capacity() // 2, len(jobs)))
        shares = process.in_parallel(
            lambda n: _share(run, jobs[n::count], logs / str(n)), range(count), count
        )
        return [case for cases in shares for case in cases]

    return listed.run_with(run_jobs, run.patched.tree, tests, listed.barred(run.pin, gpu=False))


def _run(run: Run, logs: Path) -> UnitStep:
    own_tests = run.snapshot.own_tests
    if not (own_tests or run.pin.config.unit.upstream):
        return UnitStep.nothing_to_do("the series has no test of its own, and the pin lists none")
    with console.progress("Unit tests"):
        cases = run_tests(run, [*own_tests, *run.pin.config.unit.upstream], logs)
    found = UnitStep.of_tests(cases)
    if cases and all(case.excused for case in cases) and not run.pin.config.unit.upstream:
        return UnitStep.nothing_to_do("none of the series' own tests can run here", cases)
    skipped = [case.id for case in listed.unexcused_skips(cases, own_tests)]
    if skipped and not failures(cases):
        advice = (
            f"The series' own {console.some(skipped)} did not run. If that is right here, "
            f"list it under [unit] in {run.pin.file}, as `gpu` or `unavailable`."
        )
        return replace(found, status=Status.INCONCLUSIVE, detail=advice)
    return found


def _explain(run: Run) -> list[str]:
    by_file = Counter(test.partition("::")[0] for test in run.snapshot.own_tests)
    return [
        *(f"{path}: {console.count(n, 'test')} of the series' own" for path, n in by_file.items()),
        *(f"{test}: the pin lists it" for test in run.pin.config.unit.upstream),
    ]


def _inputs(run: Run, _logs: Path) -> list[str]:
    return [run.snapshot.base, Sandbox.for_run(run).key]


def _add_to_patches(run: Run, _logs: Path, done: UnitStep) -> None:
    for row, commit in zip(run.report.patches, run.snapshot.commits, strict=True):
        row.tests = among(done.cases, by_patch.tests_of(run, commit))
        row.tests_before = by_patch.results_without(run.snapshot.repo, commit)


STEP = StepSpec(
    "unit tests", _run, _inputs, Slots.SHARED, UnitStep, annotate=_add_to_patches, explain=_explain
)
