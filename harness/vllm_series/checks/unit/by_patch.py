"""Each patch's own tests, and how they did without it."""

from vllm_series.engine import cache_key, saved
from vllm_series.engine.report.results import Case
from vllm_series.engine.run import Run
from vllm_series.pysource.own_tests import own_tests
from vllm_series.system import files
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import Commit, Git

_WITHOUT = "tests-without-patch"


def _key(repo: Git, commit: Commit) -> str:
    return files.digest(repo("rev-parse", f"{commit.id}~^{{tree}}"), commit.tree)


def remember(repo: Git, commit: Commit, cases: list[Case]) -> None:
    """Keep how a patch's tests did without it, which only `prove` finds out."""
    store = saved.Store(fresh=True)
    store.get(_WITHOUT, _key(repo, commit), list[Case], lambda: cases, worth_keeping=bool)


def results_without(repo: Git, commit: Commit) -> list[Case]:
    return saved.Store().peek(_WITHOUT, _key(repo, commit), list[Case]) or []


def tests_of(run: Run, commit: Commit) -> list[str]:
    repo = run.snapshot.repo

    def find() -> list[str]:
        try:
            return own_tests(repo, commit.parents[0], commit.id) if len(commit.parents) == 1 else []
        except SeriesError:  # A test file that a later patch mends; `prove` reports it.
            return []

    key = files.digest(cache_key.harness(run.inputs), _key(repo, commit))
    return saved.Store().get("own-tests", key, list[str], find, worth_keeping=lambda _: True)[0]
