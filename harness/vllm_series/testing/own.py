"""A change's own tests. They get the sandbox too, and a second chance outside it."""

from collections.abc import Callable
from functools import cache

from msgspec.structs import replace

from vllm_series.engine.report.results import Case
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
    kept = {one.case.id: one.case for one in judged if not (again and one.case.id == job.path)}
    return list((kept | again).values())
