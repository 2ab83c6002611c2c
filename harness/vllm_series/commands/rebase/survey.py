"""A verdict for each patch against a new base."""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from vllm_series.checkout.pick import pick, undo
from vllm_series.commands.rebase import overlap
from vllm_series.commands.rebase.needs import LeftOut
from vllm_series.patchfiles import trailers
from vllm_series.pins.project import Project
from vllm_series.system import console
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import Commit, Git

if TYPE_CHECKING:
    from vllm_series.checks.static.reading import Flaw
    from vllm_series.commands.rebase.soundness import Soundness
    from vllm_series.runtime.runtime import BackendChoice

# How many later patches are tried together with one that conflicts, in case upstream has them all.
_MOST_FOLLOW_UPS = 20
NOT_CHECKED = "not checked"


class Outcome(StrEnum):
    CLEAN = "clean"
    UPSTREAM = "already upstream"
    CONFLICT = "conflict"
    BLOCKED = "blocked"
    BROKEN = "broken"

    @property
    def is_carried(self) -> bool:
        return self in (Outcome.CLEAN, Outcome.UPSTREAM)


class PatchVerdict(msgspec.Struct):
    commit: str
    subject: str
    # The outcome in words, with its files or the patches that it needs.
    content: str = "clean"
    behaviour: str = NOT_CHECKED
    # Whether the patch is left out, because of its content or its behaviour.
    upstream: bool = False
    outcome: Outcome = Outcome.CLEAN
    files: list[str] = []
    needs: list[int] = []
    # Its Upstream-Status trailer.
    status: str = ""
    # The new series' last commit once this patch has been dealt with.
    head: str = ""
    # Whether the new release passes all of its live cases.
    upstream_by_behaviour: bool = False
    # For a broken patch: what does not compile, or is missing.
    flaws: list[str] = []
    # For a patch that is not carried: the share of its new lines that the new release has.
    upstream_share: float | None = None

    @classmethod
    def of(cls, commit: Commit) -> PatchVerdict:
        return cls(commit.id, commit.subject, status=trailers.describe_status(commit.message))

    def set(self, outcome: Outcome, files: Sequence[str] = (), needs: Sequence[int] = ()) -> None:
        self.outcome = outcome
        self.files = list(files)
        self.needs = list(needs)
        self.flaws = []
        self.upstream_share = 1 if outcome == Outcome.UPSTREAM else None
        self.upstream = outcome == Outcome.UPSTREAM or self.upstream_by_behaviour
        why = f"needs patch {console.some([str(n) for n in needs])}" if needs else ", ".join(files)
        self.content = f"{outcome}: {why}" if why else str(outcome)

    def set_broken(self, flaws: Sequence[Flaw]) -> None:
        self.set(Outcome.BROKEN, sorted({flaw.path for flaw in flaws}))
        self.flaws = list(map(str, flaws))


def by_content(
    repo: Git, commits: Sequence[Commit], sound: Soundness | None = None
) -> list[PatchVerdict]:
    """Try each patch in turn on HEAD, leaving out those that do not carry. HEAD is put back.

    Without `sound`, a clean verdict says only that the patch applies as text.
    """
    verdicts = [PatchVerdict.of(commit) for commit in commits]
    if sound:
        look_ahead(repo, commits, verdicts, 0, sound)
    else:
        _as_text(repo, commits, verdicts, 0, set())
    return verdicts


def carry(
    repo: Git,
    commits: Sequence[Commit],
    verdicts: Sequence[PatchVerdict],
    first: int,
    sound: Soundness,
) -> int:
    """Put patches on HEAD from index `first`, and return the index of the one that stops that."""
    start = repo("rev-parse", "HEAD")
    at = first
    while at < len(commits):
        if verdicts[at].upstream_by_behaviour:
            count = 1
        elif not (count := _try(repo, commits, verdicts, at)):
            break
        head = repo("rev-parse", "HEAD")
        for verdict in verdicts[at : at + count]:
            verdict.head = head
        at += count
    heads = {n: verdicts[n].head for n in range(first, at) if not verdicts[n].upstream}
    if flawed := sound.by_patch(heads, at):
        at = min(flawed)
        verdicts[at].set_broken(flawed[at])
        undo(repo, verdicts[at - 1].head if at > first else start)
    return at


def look_ahead(
    repo: Git,
    commits: Sequence[Commit],
    verdicts: Sequence[PatchVerdict],
    first: int,
    sound: Soundness,
) -> None:
    """Give the patches from index `first` their verdicts, and put HEAD back.

    Leaving out a patch that does not hold together may break others, so this takes several rounds.
    """
    unsound = {first} if verdicts[first:] and verdicts[first].outcome == Outcome.BROKEN else set()
    while True:
        heads = _as_text(repo, commits, verdicts, first, unsound)
        left_out = [n for n in range(first, len(commits)) if not verdicts[n].outcome.is_carried]
        if not (flawed := sound.by_patch(heads, len(commits))):
            break
        for at, flaws in flawed.items():
            others = [n for n in (*left_out, *flawed) if n != at]
            needs = [{n + 1 for n in others if sound.defines(n, flaw)} for flaw in flaws]
            if all(needs):
                files = sorted({flaw.path for flaw in flaws})
                verdicts[at].set(Outcome.BLOCKED, files, sorted(set().union(*needs)))
            else:
                verdicts[at].set_broken([f for f, n in zip(flaws, needs, strict=True) if not n])
        unsound |= flawed.keys()
    for at in left_out:
        verdicts[at].upstream_share = overlap.upstream_share(repo, commits[at])


def _as_text(
    repo: Git,
    commits: Sequence[Commit],
    verdicts: Sequence[PatchVerdict],
    first: int,
    unsound: set[int],
) -> dict[int, str]:
    """Pick all but the `unsound` patches, and return the new commit of each that is clean."""
    start = repo("rev-parse", "HEAD")
    heads = {}
    left_out = LeftOut(repo)
    at = first
    while at < len(commits):
        verdict = verdicts[at]
        if at in unsound:
            left_out.add(at + 1, commits[at])
            at += 1
            continue
        needs = left_out.needed_by(commits[at])
        count = _try(repo, commits, verdicts, at, with_follow_ups=not needs)
        own = [name for name in verdict.files if name not in needs]
        if own:
            verdict.set(Outcome.CONFLICT, own)
        elif needs and verdict.outcome != Outcome.CLEAN:
            verdict.set(Outcome.BLOCKED, sorted(needs), sorted(set(needs.values())))
        if verdict.outcome == Outcome.CLEAN:
            heads[at] = repo("rev-parse", "HEAD")
        if not verdict.outcome.is_carried:
            left_out.add(at + 1, commits[at])
        else:
            left_out.keep(commits[at : at + count])
        at += max(count, 1)
    undo(repo, start)
    return heads


def _try(
    repo: Git,
    commits: Sequence[Commit],
    verdicts: Sequence[PatchVerdict],
    at: int,
    *,
    with_follow_ups: bool = True,
) -> int:
    """Pick one patch. Return how many patches that settles, which is none for a conflict."""
    picked = pick(repo, commits[at].id)
    if not picked.conflicts:
        verdicts[at].set(Outcome.UPSTREAM if picked.empty else Outcome.CLEAN)
        return 1
    undo(repo)
    verdicts[at].set(Outcome.CONFLICT, picked.conflicts)
    count = _merged_together(repo, commits, at, picked.conflicts) if with_follow_ups else 0
    for verdict in verdicts[at : at + count]:
        verdict.set(Outcome.UPSTREAM)
    return count


def _merged_together(repo: Git, commits: Sequence[Commit], at: int, files: list[str]) -> int:
    """Count the patches from `at` that HEAD has as a group. Alone, one that a later one edits
    would conflict."""
    head = repo("rev-parse", "HEAD")
    parent = commits[at].parents[0]
    span = f"{commits[at].id}..{commits[-1].id}"
    touching = repo.with_env(GIT_LITERAL_PATHSPECS="1")("rev-list", "--reverse", span, "--", *files)
    follow_ups = set(touching.split()[:_MOST_FOLLOW_UPS])
    for count, commit in enumerate(commits[at:] if follow_ups else (), start=1):
        if commit.id in follow_ups and repo.changed(parent, commit.tree):
            picked = pick(repo, repo("commit-tree", commit.tree, "-p", parent, "-m", "Squashed"))
            undo(repo, head)
            if picked.empty:
                return count
    return 0


def by_behaviour(
    project: Project,
    repo: Git,
    verdicts: Sequence[PatchVerdict],
    backend: BackendChoice,
    logs: Path,
) -> None:
    """Run each patch's live cases on `repo`, the unpatched new base of `project`'s pin."""
    # Slow to import, and `status` reads this module's verdicts.
    from vllm_series.checks import live, pytest_run
    from vllm_series.checks.inputs import Inputs
    from vllm_series.report import results
    from vllm_series.report.results import Status
    from vllm_series.runtime import backends

    named = {
        v.commit: trailers.live_cases(repo.commits("-1", v.commit)[0].message) for v in verdicts
    }
    built = backends.build(project.pin, repo, backend)
    # The smoke cases tell a release that lacks a feature from one that does not run at all.
    selectors = list(dict.fromkeys([live.SMOKE, *(case for c in named.values() for case in c)]))
    with console.progress(f"Live tests on unpatched {project.pin.config.version}"):
        inputs = Inputs(project.work / "inputs")
        tests = live.LiveTests(project, inputs, selectors)
        cases, _ = tests.on_release(built, logs, inputs.store())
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
            verdict.behaviour += f": {Outcome.UPSTREAM}"
            verdict.upstream = verdict.upstream_by_behaviour = True
