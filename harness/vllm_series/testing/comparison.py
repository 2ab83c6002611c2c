"""Running a file's tests with a change, and telling its failures from those of the release.

A test that does not pass is excused only if it does not pass on the release either, in this very
run. Nothing about the release is saved, so one unlucky failure there excuses no later series.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from vllm_series.engine.report.results import Case, Status
from vllm_series.testing.results import Outcome, Result, file_of
from vllm_series.testing.worker import Job, Worker

# When a test is repeated it gets this many times its limit.
_PATIENCE = 3
# A test that failed once must then pass this often in a row.
_REPEATS = 2


@dataclass(frozen=True)
class Judged:
    result: Result
    case: Case
    # For a failure, the job that shows it again: the file's tests as they ran, up to this one.
    replay: Job | None = None


def outcome_of(test: str, results: Sequence[Result]) -> Result | None:
    """Find a test's result. A file that cannot be loaded stands for its tests, and they for it."""
    own = (one for one in results if one.test in (test, file_of(test)))
    passing = (one for one in results if one.passed and file_of(one.test) == test)
    within = (one for one in results if file_of(one.test) == test)
    return next(own, None) or next(passing, None) or next(within, None)


def _is_same(one: Result, other: Result | None) -> bool:
    return other is not None and (one.outcome, one.signature) == (other.outcome, other.signature)


def _up_to(job: Job, results: Sequence[Result], wanted: Sequence[Result]) -> Job:
    """Return the job that runs the same tests again, as far as the last of `wanted`."""
    if any(one.test == job.path for one in wanted):
        return job
    end = max(map(results.index, wanted)) + 1
    return replace(job, only=[one.test for one in results[:end]], sampling=None)


def _excused(result: Result) -> Case:
    why = result.reason or "it fails without the change too"
    if result.outcome is Outcome.SKIPPED:
        why = f"it skips itself: {why}"
    return Case(result.test, Status.SKIPPED, result.seconds, f"cannot run here: {why}", True)


def _broken(result: Result) -> Case:
    if result.outcome is Outcome.FAILED:
        return result.as_case()
    detail = f"It passes without the change. With it, it does not run to its end: {result.reason}"
    return Case(result.test, Status.FAILED, result.seconds, detail)


def _not_excused(
    job: Job, results: list[Result], bad: list[Result], release: Worker, loaded: Sequence[str]
) -> list[Result]:
    """Ask the release: first for these tests alone, and where that differs, as they ran here.

    `loaded` are the files that ran before them, whose imports may matter too.
    """
    alone = release.run(_up_to(job, bad, bad))
    if not (unclear := [one for one in bad if not _is_same(one, outcome_of(one.test, alone))]):
        return []
    before = release.run(replace(_up_to(job, results, unclear), after=loaded))

    def is_broken(one: Result) -> bool:
        if there := outcome_of(one.test, before):
            return there.passed
        # The change has added this parameter, so only an outright failure counts.
        return one.outcome is Outcome.FAILED and not one.lacks_something

    return list(filter(is_broken, unclear))


def compare(
    job: Job, patched: Worker, release: Worker, is_new: Callable[[str], bool] = lambda _: False
) -> list[Judged]:
    """Run the job. A test that `is_new` has no counterpart on the release, and is not excused."""
    loaded = list(patched.loaded)
    results = patched.run(job)
    bad = [one for one in results if not one.passed and not is_new(one.test)]
    suspects = _not_excused(job, results, bad, release, loaded) if bad else []

    broken: dict[str, Result] = {}
    for _ in range(_REPEATS):
        if open_ones := [one for one in suspects if one.test not in broken]:
            replay = _up_to(job, results, open_ones)
            again = patched.run(replace(replay, per_test=job.per_test * _PATIENCE))
            found = {one.test: outcome_of(one.test, again) or one for one in open_ones}
            broken |= {test: result for test, result in found.items() if not result.passed}

    def judged(one: Result) -> Judged:
        if one.test in broken:
            return Judged(one, _broken(broken[one.test]), _up_to(job, results, [one]))
        if one in suspects:
            note = f"It did not pass at first, and passed {_REPEATS} repeats in the same order."
            return Judged(one, Case(one.test, Status.PASSED, one.seconds, note))
        return Judged(one, _excused(one) if one in bad else one.as_case())

    return list(map(judged, results))
