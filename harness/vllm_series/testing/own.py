"""A change's own tests. They get the sandbox too, and a second chance outside it."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from vllm_series.engine.report.results import Case, Status
from vllm_series.pins.defaults import Sampling
from vllm_series.pysource import functions, source
from vllm_series.system.git import Git
from vllm_series.testing.comparison import compare
from vllm_series.testing.results import Outcome, Result, file_of
from vllm_series.testing.sandbox import Sandbox, second_chance
from vllm_series.testing.worker import Job, Worker


def is_new_since(repo: Git, old: str) -> Callable[[str], bool]:
    """Return a function that says whether `old` lacks the function of a test."""

    @cache
    def names(path: str) -> set[str]:
        return {
            name.rpartition(".")[2]
            for name in functions.by_name(source.parse(repo.read(old, path)))
        }

    def is_new(test: str) -> bool:
        if test == file_of(test):  # The file cannot be loaded.
            return True
        function = test.partition("[")[0].rpartition("::")[2]
        return function not in names(file_of(test))

    return is_new


def _failing_like_old_tests(job: Job, failed: list[Result], release: Worker) -> dict[str, Case]:
    """If the release's own tests in a file fail in the same way, a stand-in is the likely cause.

    That does not excuse a new test. It is a skip that the pin must account for.
    """
    if not Path(release.runtime.tree, job.path).exists():
        return {}
    old = release.run(replace(job, only=(), sampling=Sampling(first_parameters=1)))
    alike = {one.signature: one.test for one in old if one.outcome is Outcome.FAILED}
    why = "cannot run here: with a stand-in for its model it fails as {} does on the release"
    return {
        one.test: Case(one.test, Status.SKIPPED, one.seconds, why.format(alike[one.signature]))
        for one in failed
        if one.signature and one.signature in alike
    }


def run_file(
    job: Job,
    sandbox: Sandbox,
    patched: Worker,
    outside: Worker,
    release: Worker | None = None,
    is_new: Callable[[str], bool] = lambda _: True,
) -> list[Case]:
    """A test that the `release` has too is judged against it. Any other must pass."""
    job = replace(job, per_test=sandbox.per_test)
    judged = compare(job, patched, release or patched, is_new)

    def may_be_sandbox(result: Result) -> bool:
        is_limited = result.lacks_something or result.outcome is Outcome.TOO_SLOW
        return is_limited or result.read_stand_in

    new = [one.result for one in judged if is_new(one.result.test)]
    again = second_chance(job, new, outside, may_be_sandbox)
    # These have kept their first outcome, as no real model could be had.
    unsettled = [one for one in new if one.read_stand_in and again.get(one.test) == one.as_case()]
    if release and unsettled:
        again |= _failing_like_old_tests(job, unsettled, release)
    kept = {one.case.id: one.case for one in judged if not (again and one.case.id == job.path)}
    return list((kept | again).values())
