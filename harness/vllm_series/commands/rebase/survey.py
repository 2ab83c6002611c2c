"""A verdict for each patch against a new base, before anything is kept."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from vllm_series.checkout.pick import pick, undo
from vllm_series.checks import live, pytest_run
from vllm_series.patchfiles import trailers
from vllm_series.pins.pin import Pin
from vllm_series.pins.project import Project
from vllm_series.report import results
from vllm_series.report.results import Status
from vllm_series.runtime import backends, locks
from vllm_series.system import console, files
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import Commit, Git


class Verdict(msgspec.Struct):
    commit: str
    subject: str
    content: str = "clean"
    behaviour: str = "not checked"
    upstream: bool = False


def by_content(repo: Git, commits: Sequence[Commit]) -> list[Verdict]:
    """Try each patch in turn on HEAD, leaving out those that conflict. HEAD is put back."""
    start = repo("rev-parse", "HEAD")
    merged = _merged_prefix(repo, commits, start)
    verdicts = [Verdict(commit.id, commit.subject) for commit in commits]
    for index, verdict in enumerate(verdicts):
        picked = None if index < merged else pick(repo, verdict.commit)
        if picked is None or picked.empty:
            verdict.content, verdict.upstream = "already upstream", True
        elif picked.conflicts:
            verdict.content = f"conflict: {', '.join(picked.conflicts)}"
            undo(repo)
    undo(repo, start)
    return verdicts


def _merged_prefix(repo: Git, commits: Sequence[Commit], start: str) -> int:
    """How many leading patches HEAD has. Alone, one that a later one edits would conflict."""
    for count in range(len(commits), 1, -1):
        old_base, tree = commits[0].parents[0], commits[count - 1].tree
        if repo.changed(old_base, tree):
            picked = pick(repo, repo("commit-tree", tree, "-p", old_base, "-m", "Squashed"))
            undo(repo, start)
            if picked.empty:
                return count
    return 0


def by_behaviour(
    project: Project, repo: Git, verdicts: Sequence[Verdict], backend: str | None, logs: Path
) -> None:
    """Run each patch's live cases on `repo`, the unpatched new base of `project`'s pin."""
    named = {
        v.commit: trailers.live_cases(repo.commits("-1", v.commit)[0].message) for v in verdicts
    }
    built = backends.build(_with_lock(project.pin, repo, backend), repo, backend)
    # The smoke cases tell a release that lacks a feature from one that does not run at all.
    selectors = list(dict.fromkeys([live.SMOKE, *(case for c in named.values() for case in c)]))
    with console.progress(f"Live tests on unpatched {project.pin.config.version}"):
        cases = live.run_unpatched(project, built, selectors, logs)
    if not any(case.outcome == Status.PASSED for case in cases):
        cause = results.error_line(cases[0]) if cases else "no test ran"
        raise SeriesError(f"no live case passes on the new release: {cause}", f"See {logs}")
    for verdict in verdicts:
        own = [
            c for c in cases if any(pytest_run.belongs_to(c.id, s) for s in named[verdict.commit])
        ]
        passed = sum(case.outcome == Status.PASSED for case in own)
        verdict.behaviour = f"{passed} of {len(own)} cases pass" if own else "names no live cases"
        if own and passed == len(own):
            verdict.behaviour += ": already upstream"
            verdict.upstream = True


def _with_lock(pin: Pin, repo: Git, backend: str | None) -> Pin:
    name = pin.backend(backend or backends.default_backend(pin)).environment
    if not pin.lock_file(name).exists():
        files.write(pin.lock_file(name), locks.resolve(pin, name, repo.path))
    return pin
