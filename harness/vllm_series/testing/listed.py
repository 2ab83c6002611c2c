"""Running tests that are named: each must exist, and must pass."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from vllm_series.build.runtime import Runtime
from vllm_series.engine.report.results import Case, Status, failures
from vllm_series.pins.pin import Pin
from vllm_series.pysource.own_tests import is_test_file
from vllm_series.system import files
from vllm_series.testing.results import Outcome, belongs_to, file_of, overlaps
from vllm_series.testing.worker import Job, Worker


def barred(pin: Pin, *, gpu: bool, ruled_out: Mapping[str, str] | None = None) -> dict[str, str]:
    """Return why each test that cannot run here cannot."""
    unit = pin.config.unit
    reasons = {**unit.unavailable, **({} if gpu else dict.fromkeys(unit.gpu, "needs a GPU"))}
    return {name.rstrip("/"): why for name, why in {**reasons, **(ruled_out or {})}.items()}


def jobs_for(tree: str, tests: Sequence[str], leave_out: Sequence[str]) -> list[Job]:
    """Return a job for each file that holds some of `tests`, which can be folders too."""
    by_file: dict[str, list[str]] = {}
    for test in tests:
        for path in files.files_under(Path(tree), [file_of(test)]):
            name = str(path.relative_to(tree))
            if name == file_of(test) or is_test_file(name):
                by_file.setdefault(name, []).append(test)
    return [Job(path, only, leave_out) for path, only in by_file.items()]


def run_with(
    run_jobs: Callable[[list[Job]], list[Case]],
    tree: str,
    tests: Sequence[str],
    reasons: Mapping[str, str],
) -> list[Case]:
    """Run `tests`. Those that `reasons` bars come back as skipped.

    A name that stands for no test is a failure.
    """
    tests = [test.rstrip("/") for test in tests]
    left_out = {
        max(name, test, key=len): reason
        for name, reason in reasons.items()
        for test in tests
        if overlaps(name, test)
    }
    wanted = [test for test in tests if not any(belongs_to(test, name) for name in reasons)]
    cases = run_jobs(jobs_for(tree, wanted, list(left_out)))
    cases += [
        Case(n, Status.SKIPPED, 0, f"not run: {r}", excused=True) for n, r in left_out.items()
    ]
    if not failures(cases):
        # A module that skips itself is one case, which stands for all the tests in it.
        never = [test for test in wanted if not any(overlaps(case.id, test) for case in cases)]
        cases += [Case(name, Status.FAILED, detail="pytest did not run it") for name in never]
    return cases


def run(pin: Pin, runtime: Runtime, tests: Sequence[str], log: Path) -> list[Case]:
    """Run `tests` as they are, with real models and no guards."""
    with Worker(runtime, pin.config.unit.folder, log) as worker:

        def run_jobs(jobs: list[Job]) -> list[Case]:
            return [result.as_case() for job in jobs for result in worker.run(job)]

        return run_with(run_jobs, runtime.tree, tests, barred(pin, gpu=False))


def collect(pin: Pin, runtime: Runtime, test: str, log: Path) -> Case:
    """Import and collect a test without running it, which is all that a rehearsal can do."""
    with Worker(runtime, pin.config.unit.folder, log) as worker:
        jobs = jobs_for(runtime.tree, [test.rstrip("/")], ())
        found = [one for job in jobs for one in worker.run(replace(job, collect_only=True))]
    if failed := [one for one in found if one.outcome is Outcome.FAILED]:
        return failed[0].as_case()
    if not (collected := sum(one.outcome is Outcome.COLLECTED for one in found)):
        return Case(test, Status.FAILED, detail="it holds no test")
    detail = f"not run: needs a GPU; its {collected} tests import and are collected"
    return Case(test, Status.SKIPPED, detail=detail, excused=True)


def unexcused_skips(cases: Sequence[Case], own: Sequence[str]) -> list[Case]:
    """Return those of a patch's `own` tests that did not run, with no reason in the pin."""
    return [
        case
        for case in cases
        if case.outcome == Status.SKIPPED
        and not case.excused
        and any(overlaps(case.id, test) for test in own)
    ]
