"""Running the chosen tests on a changed tree, and telling its failures from the release's own."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vllm_series.build.runtime import Runtime
from vllm_series.checks.upstream.choice import Chosen
from vllm_series.engine import saved
from vllm_series.engine.report.results import Case, Status
from vllm_series.pins.defaults import Budget
from vllm_series.system import console, files, process
from vllm_series.testing.runner import Ending, Ran, Runner, Tally, WantedFile

_SAVED = "upstream-tests-before"
# What is saved for one file: the results for each test that was asked for. That may be the file.
_Known = dict[str, list[Ran]]
# When a test is repeated it gets this many times its limit, so that a busy machine cannot fail it.
_PATIENCE = 3
# Of the tests in one file that ran out of time, only this many are repeated.
_MOST_SLOW = 2


@dataclass(frozen=True)
class Tried:
    cases: list[Case]
    # The files that the budget left out, wholly or in part, each with why it was chosen.
    left_out: dict[str, str]

    @property
    def summary(self) -> str:
        counts = Counter(case.outcome for case in self.cases)
        parts = [f"{counts[Status.PASSED]} passed", f"{counts[Status.FAILED]} broken"]
        if counts[Status.SKIPPED]:
            parts.append(f"{counts[Status.SKIPPED]} cannot run here")
        if self.left_out:
            parts.append(f"{console.count(len(self.left_out), 'file')} left for lack of time")
        return ", ".join(parts)


def _passes(test: str, results: Collection[Ran]) -> bool:
    """A file that could not be loaded is one "test", which passes if any test in it does."""
    return any(test in (ran.test, ran.file) and ran.outcome is Ending.PASSED for ran in results)


def _is_bad(ran: Ran | None) -> bool:
    return ran is not None and ran.outcome in (Ending.FAILED, Ending.TOO_SLOW)


@dataclass(frozen=True)
class Trial:
    runner: Runner
    budget: Budget
    logs: Path
    store: saved.Store
    # The tree without the change, and a key for all that decides how its tests end.
    before: Runtime
    before_key: str

    def _first_run(self, runtime: Runtime, chosen: Sequence[Chosen], workers: int) -> Tally:
        def share(index: int) -> Tally:
            wanted = [WantedFile(one.path, one.names) for one in chosen[index::workers]]
            return self.runner.run(runtime, wanted, self.budget, self.logs / f"patched-{index}.log")

        total = Tally()
        for part in process.in_parallel(share, range(workers), workers):
            total.tests |= part.tests
            total.whole |= part.whole
        return total

    def _without_the_change(self, suspects: Sequence[Ran]) -> list[Ran]:
        """Run these tests on the tree before the change, unless an earlier run has."""
        common = (self.before_key, repr(self.runner.variables), str(self.budget.per_test))
        keys = {ran.file: files.digest(*common, ran.file) for ran in suspects}
        known = {path: self.store.reusable(_SAVED, key, _Known) or {} for path, key in keys.items()}
        missing = [ran for ran in suspects if ran.test not in known[ran.file]]
        tests = [ran.test for ran in missing]
        log = self.logs / "unpatched.log"
        found = self.runner.rerun(self.before, tests, self.budget.per_test, log).tests.values()
        for asked in missing:
            if own := [r for r in found if asked.test in (r.test, r.file) or r.test == asked.file]:
                known[asked.file][asked.test] = own
        for path in {ran.file for ran in missing}:
            replace(self.store, fresh=True).get(
                _SAVED, keys[path], _Known, known[path].copy, worth_keeping=bool
            )
        return [ran for asked in suspects for ran in known[asked.file].get(asked.test, ())]

    def repeat(self, runtime: Runtime, tests: Sequence[str], name: str) -> dict[str, bool]:
        """Run these tests again, with more time. Say of each that ran whether it fails."""
        limit = self.budget.per_test * _PATIENCE
        found = self.runner.rerun(runtime, tests, limit, self.logs / f"{name}.log").tests
        failing = {t for t in tests if _is_bad(found.get(t) or found.get(t.partition("::")[0]))}
        return {t: t in failing for t in tests if t in failing or _passes(t, found.values())}

    def run(self, runtime: Runtime, chosen: Sequence[Chosen], workers: int = 1) -> Tried:
        """Only a test that passes before the change, and fails twice with it, comes back failed."""
        tally = self._first_run(runtime, chosen, workers)
        suspects = list(filter(_is_bad, tally.tests.values()))
        before = self._without_the_change(suspects)
        regressed = [ran for ran in suspects if _passes(ran.test, before)]
        again = self.repeat(runtime, _worth_repeating(regressed), "repeated")
        new = {ran.test for ran in regressed}
        return Tried(
            [_case(ran, again.get(test), is_new=test in new) for test, ran in tally.tests.items()],
            {one.path: one.reason for one in chosen if one.path not in tally.whole},
        )


def _worth_repeating(regressed: Sequence[Ran]) -> list[str]:
    slow: Counter[str] = Counter()
    tests = []
    for ran in regressed:
        slow[ran.file] += ran.outcome is Ending.TOO_SLOW
        if ran.outcome is Ending.FAILED or slow[ran.file] <= _MOST_SLOW:
            tests.append(ran.test)
    return tests


def _case(ran: Ran, fails_again: bool | None, *, is_new: bool) -> Case:
    if ran.outcome is Ending.PASSED:
        return Case(ran.test, Status.PASSED, ran.seconds)
    if fails_again:
        hangs = "It ends in good time without the change. With it, it ran out of time twice."
        detail = hangs if ran.outcome is Ending.TOO_SLOW else ran.detail
        return Case(ran.test, Status.FAILED, ran.seconds, detail)
    if is_new and fails_again is False:
        return Case(ran.test, Status.PASSED, ran.seconds, "It passed only when it was repeated.")
    why = ran.reason or "it fails without the change too"
    if is_new:
        why = ran.reason or "it failed once, and gave no result when it was repeated"
    if ran.outcome is Ending.SKIPPED:
        why = f"it skips itself: {why}"
    return Case(ran.test, Status.SKIPPED, ran.seconds, f"cannot run here: {why}", excused=True)
