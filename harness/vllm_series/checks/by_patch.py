"""Each patch's own part of a run's results, for the report and for a pull request."""

from collections.abc import Sequence
from functools import partial

from vllm_series.checks import saved
from vllm_series.checks.own_tests import own_tests
from vllm_series.checks.prove import Proof
from vllm_series.checks.pytest_run import belongs_to
from vllm_series.patchfiles import trailers
from vllm_series.report.results import Case, PatchResult, Report, StepKind
from vllm_series.system import files
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import Commit, Git

_WITHOUT = "tests-without-patch"


def _key(repo: Git, commit: Commit) -> str:
    return files.digest(repo("rev-parse", f"{commit.id}~^{{tree}}"), commit.tree)


def remember(repo: Git, proof: Proof) -> None:
    """Keep how a patch's tests did without it, which only `prove` finds out."""
    store = saved.Store(fresh=True)
    key = _key(repo, proof.new)
    store.get(_WITHOUT, key, list[Case], lambda: proof.before, worth_keeping=bool)


def _among(cases: Sequence[Case], names: Sequence[str]) -> list[Case]:
    return [c for c in cases if any(belongs_to(c.id, n) or belongs_to(n, c.id) for n in names)]


def rows(repo: Git, commits: Sequence[Commit], report: Report, harness: str) -> list[PatchResult]:
    """Return a row for each commit. `harness` is the key for the code that finds its tests."""
    store = saved.Store()
    unit = report.first(StepKind.UNIT)
    live = report.first(StepKind.LIVE)
    found = []
    for number, commit in enumerate(commits, start=1):
        row = PatchResult(number, commit.subject, trailers.describe_status(commit.message))
        row.purpose = trailers.prose(commit.message)
        if unit and len(commit.parents) == 1:
            key = _key(repo, commit)
            tests, _ = store.get(
                "own-tests",
                files.digest(harness, key),
                list[str],
                partial(_tests_of, repo, commit),
                worth_keeping=lambda _: True,
            )
            row.tests = _among(unit.cases, tests)
            row.tests_before = store.peek(_WITHOUT, key, list[Case]) or []
        if live:
            names = trailers.live_cases(commit.message)
            row.live = _among(live.cases, names)
            row.live_before = _among(live.unpatched, names)
        row.blamed = [case for step in report.steps for case in step.cases if case.patch == number]
        found.append(row)
    return found


def _tests_of(repo: Git, commit: Commit) -> list[str]:
    try:
        return own_tests(repo, commit.parents[0], commit.id)
    except SeriesError:  # A test file that a later patch mends; `prove` reports it.
        return []
