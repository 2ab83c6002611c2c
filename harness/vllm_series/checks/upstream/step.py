"""The step that runs those of upstream's tests which bear on each patch."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path

from msgspec.structs import replace

from vllm_series.build.runtime import Runtime
from vllm_series.checks.upstream import removed
from vllm_series.checks.upstream.choice import Chosen, Ranker
from vllm_series.checks.upstream.search import Search, Tried
from vllm_series.engine import bisect, cache_key, saved
from vllm_series.engine.report.results import Case, Status, Step, failures
from vllm_series.engine.run import Run
from vllm_series.engine.step import Slots, StepSpec
from vllm_series.pins.defaults import EachPatch
from vllm_series.system import console, files, hints, slots
from vllm_series.testing import listed
from vllm_series.testing.comparison import Judged, outcome_of
from vllm_series.testing.results import Result, file_of
from vllm_series.testing.sandbox import Sandbox, settings_of
from vllm_series.testing.worker import Worker


class UpstreamStep(Step):
    noun = "upstream test"

    kind: str = "upstream"
    # For each patch, how many tests passed that name something which it changes.
    naming_tests: list[int] | None = None


def _rankings(run: Run) -> dict[int, list[Chosen]]:
    """Rank the release's files for each patch alone, so that no other patch has a say."""
    series = run.snapshot
    unlikely = settings_of(run.project).needs_card
    ranker = Ranker(run.release, unlikely)
    common = files.digest(cache_key.harness(run.inputs), series.base, *unlikely)
    found = {}
    for number, (old, new) in enumerate(series.changes, start=1):
        key = files.digest(common, series.repo("diff-tree", "-r", old, new))
        rank = partial(ranker.rank, series.repo, old, new)
        ranked, _ = saved.Store().get("rankings", key, list[Chosen], rank, worth_keeping=bool)
        found[number] = [
            one
            for one in ranked
            if (series.repo.path / one.path).exists() and one.path not in _run_elsewhere(run)
        ]
    return found


def _limits(run: Run, patch: int) -> EachPatch:
    settings = settings_of(run.project)
    old, new = run.snapshot.changes[patch - 1]
    added = run.snapshot.repo("diff-tree", "-r", "-p", "-U0", old, new, "--", "tests")
    has_tests = re.search(r"(?m)^\+\s*(async )?def test", added)
    return settings.each_patch_with_tests if has_tests else settings.each_patch


def _run_elsewhere(run: Run) -> list[str]:
    """The tests that other steps run, and those that the pin rules out."""
    named = (name.rstrip("/") for name in run.pin.config.unit.upstream)
    return [*named, *listed.barred(run.pin, gpu=False)]


def reaches(run: Run, result: Result, patch: int) -> bool:
    """For a patch with no function that can be recorded, a test that names its change counts."""
    if any(patch in one.patches and one.line for one in run.coverage.functions):
        return patch in run.coverage.patches_of(result.reached)
    return result.has_name


@contextmanager
def workers(
    run: Run, sandbox: Sandbox, logs: Path, count: int
) -> Iterator[tuple[list[Worker], Worker]]:
    """Yield workers for the series, each of which records on its own, and one for the release."""
    with ExitStack() as stack:
        patched = []
        for index in range(count):
            recording = run.coverage.recording(run.patched, logs / str(index))
            worker = sandbox.worker(recording, logs / f"patched-{index}.log")
            patched.append(stack.enter_context(worker))
        yield patched, stack.enter_context(sandbox.worker(run.unpatched, logs / "unpatched.log"))


def _blame(run: Run, sandbox: Sandbox, broken: Sequence[Judged], logs: Path) -> dict[str, int]:
    """Bisect one failure for each file and set of patches that it ran. The others follow it."""
    groups: dict[tuple[str, frozenset[int]], list[Judged]] = {}
    for one in broken:
        likely = frozenset(run.coverage.patches_of(one.result.reached))
        groups.setdefault((file_of(one.case.id), likely), []).append(one)
    firsts = {own[0].case.id: own[0] for own in groups.values()}
    likely_for = {own[0].case.id: likely for (_, likely), own in groups.items()}

    def failing_at(built: Runtime, number: int, tests: Sequence[str]) -> dict[str, bool]:
        found = {}
        with sandbox.worker(built, logs / f"patch-{number}.log") as worker:
            for test in tests:
                if (job := firsts[test].replay) and Path(built.tree, job.path).exists():
                    result = outcome_of(test, worker.run(job))
                    found[test] = result is not None and not result.passed
        return found

    blamed = bisect.blame(run, "upstream", list(firsts), failing_at, likely_for)
    return {one.case.id: blamed.patch(own[0].case.id) for own in groups.values() for one in own}


def conclude(tried: Tried, patches: Mapping[str, int], more: Sequence[Case] = ()) -> UpstreamStep:
    cases = [*more, *(replace(case, patch=patches.get(case.id, 0)) for case in tried.cases)]
    if not any(case.outcome != Status.SKIPPED for case in cases):
        why = "none of those chosen can run here" if cases else "none bears on the series"
        return replace(UpstreamStep.nothing_to_do(why, cases), left_out=tried.left_out)
    status = Status.of(not failures(cases))
    summary = Tried(cases, {}).summary
    return UpstreamStep(status=status, summary=summary, cases=cases, left_out=tried.left_out)


def _perform(run: Run, logs: Path, *, thorough: bool, alone: bool) -> UpstreamStep:
    series = run.snapshot
    settings = settings_of(run.project)
    count = run.patched.capacity() if thorough or alone else max(1, run.patched.capacity() // 2)
    with ExitStack() as stack:
        for _ in range(min(count, slots.count(run.slots)) if run.slots else 0):
            stack.enter_context(slots.take(run.slots))  # No other step takes more than one.
        stack.enter_context(console.progress("Upstream's tests"))
        deleted = removed.cases(run.pin, series.repo, series.base, series.history)
        if not any((rankings := _rankings(run)).values()):
            return conclude(Tried([], {}), {}, deleted)
        sandbox = Sandbox.for_run(run)
        sampling = None if thorough else settings.each_file
        leave_out = [*series.own_tests, *_run_elsewhere(run)]
        search = Search(
            rankings,
            sampling,
            cache(partial(_limits, run)),
            sandbox.per_test,
            leave_out,
            partial(reaches, run),
        )
        with workers(run, sandbox, logs, count) as (patched, release):
            tried = search.run(patched, release)
        broken = [one for file in search.by_file.values() for one in file if one.replay]
        found = conclude(tried, _blame(run, sandbox, broken, logs) if broken else {}, deleted)
    found.naming_tests = [
        sum(
            one.result.passed and one.result.has_name
            for chosen in ranking
            if chosen.by_other_file
            for one in search.by_file.get(chosen.path, ())
        )
        for ranking in rankings.values()
    ]
    return found


def _add_to_patches(run: Run, _logs: Path, done: UpstreamStep) -> None:
    run.naming_tests |= dict(enumerate(done.naming_tests or (), start=1))


def step(*, thorough: bool, alone: bool = False) -> StepSpec:
    """Unless it is `thorough` or nearly `alone`, it leaves half of the machine to other steps."""

    def inputs(run: Run, _logs: Path) -> list[str]:
        trees = [
            run.snapshot.repo("rev-parse", f"{commit}^{{tree}}") for commit in run.snapshot.history
        ]
        return [run.snapshot.base, *trees, Sandbox.for_run(run).key, str(thorough)]

    def explain(run: Run) -> list[str]:
        lines = [
            f"patch {number}: {one.path}: {one.reason}"
            for number, ranking in _rankings(run).items()
            for one in ranking[: None if thorough else _limits(run, number).most_files]
        ]
        if lines and not thorough:
            everything = hints.option("thorough", True)
            lines.insert(
                0, f"Until enough tests have run each patch's code; {everything} runs all."
            )
        return lines or ["None bears on the series."]

    perform = partial(_perform, thorough=thorough, alone=alone)
    return StepSpec(
        "upstream tests",
        perform,
        inputs,
        Slots.SHARED,
        UpstreamStep,
        annotate=_add_to_patches,
        explain=explain,
    )
