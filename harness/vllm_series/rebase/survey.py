"""A verdict for each patch against a new base."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from vllm_series.pins.project import Project
from vllm_series.rebase import explain, overlap, resolver
from vllm_series.rebase.merging import files as conflicting
from vllm_series.rebase.needs import LeftOut
from vllm_series.rebase.resolutions import Resolutions
from vllm_series.rebase.verdict import Outcome, PatchVerdict
from vllm_series.series import trailers
from vllm_series.series.checkout.pick import pick, undo
from vllm_series.system import console
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import Commit, Git

if TYPE_CHECKING:
    from vllm_series.build.runtime import BackendChoice
    from vllm_series.rebase.soundness import Soundness

# How many later patches are tried together with one that conflicts, in case upstream has them all.
_MOST_FOLLOW_UPS = 20


def by_content(
    repo: Git,
    commits: Sequence[Commit],
    sound: Soundness | None = None,
    merge: Resolutions | None = None,
) -> list[PatchVerdict]:
    """Try each patch in turn on HEAD, leaving out those that do not carry. HEAD is put back.

    Without `sound`, a clean verdict says only that the patch applies as text.
    With `merge`, the conflicts that are safe to resolve are resolved, here and below.
    """
    verdicts = [PatchVerdict.of(commit) for commit in commits]
    if sound:
        look_ahead(repo, commits, verdicts, 0, sound, merge)
    else:
        _as_text(repo, commits, verdicts, 0, set(), None)
    return verdicts


def carry(
    repo: Git,
    commits: Sequence[Commit],
    verdicts: Sequence[PatchVerdict],
    first: int,
    sound: Soundness,
    merge: Resolutions | None,
) -> int:
    """Put patches on HEAD from index `first`, and return the index of the one that stops that."""
    start = repo("rev-parse", "HEAD")
    at = first
    while at < len(commits):
        if verdicts[at].upstream_by_behaviour:
            count = 1
        elif not (count := _try(repo, commits, verdicts, at, merge)):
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
    _note_shares(repo, commits, verdicts, range(first, at))
    return at


def _note_shares(
    repo: Git, commits: Sequence[Commit], verdicts: Sequence[PatchVerdict], indices: range
) -> None:
    for at in indices:
        if verdicts[at].outcome not in (Outcome.CLEAN, Outcome.UPSTREAM):
            verdicts[at].upstream_share = overlap.upstream_share(repo, commits[at])


def look_ahead(
    repo: Git,
    commits: Sequence[Commit],
    verdicts: Sequence[PatchVerdict],
    first: int,
    sound: Soundness,
    merge: Resolutions | None,
) -> None:
    """Give the patches from index `first` their verdicts, and put HEAD back.

    Leaving out a patch that does not hold together may break others, so this takes several rounds.
    """
    unsound = {first} if verdicts[first:] and verdicts[first].flaws else set()
    while True:
        heads = _as_text(repo, commits, verdicts, first, unsound, merge)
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
    _note_shares(repo, commits, verdicts, range(first, len(commits)))


def _as_text(
    repo: Git,
    commits: Sequence[Commit],
    verdicts: Sequence[PatchVerdict],
    first: int,
    unsound: set[int],
    merge: Resolutions | None,
) -> dict[int, str]:
    """Pick all but the `unsound` patches, and return the new commit of each that carries."""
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
        count = _try(repo, commits, verdicts, at, merge, blocked_in=needs)
        if needs and (own := [name for name in verdict.files if name not in needs]):
            verdict.set(Outcome.CONFLICT, own)
            verdict.needs = sorted(set(needs.values()))
        elif needs and verdict.outcome != Outcome.CLEAN:
            verdict.set(Outcome.BLOCKED, sorted(needs), sorted(set(needs.values())))
        if verdict.outcome in (Outcome.CLEAN, Outcome.MERGED):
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
    merge: Resolutions | None,
    *,
    blocked_in: Collection[str] = (),
) -> int:
    """Pick one patch. Return how many patches that settles, which is none for a conflict.

    `blocked_in` are the files in which it needs a patch that was left out.
    """
    commit = commits[at]
    verdict = verdicts[at]
    picked = pick(repo, commit.id)
    if not picked.conflicts:
        verdict.set(Outcome.UPSTREAM if picked.empty else Outcome.CLEAN)
        return 1
    unmerged = conflicting.unmerged(repo, commit)
    verdict.conflicts = [explain.of(file) for file in unmerged if file.path not in blocked_in]
    verdict.set(Outcome.CONFLICT, picked.conflicts)
    resolved = None
    if merge and not blocked_in:
        resolved = resolver.resolve(repo, commit, unmerged, verdict.conflicts, merge)
    undo(repo)
    if not blocked_in and (count := _merged_together(repo, commits, at, picked.conflicts)):
        for later in verdicts[at : at + count]:
            later.set(Outcome.UPSTREAM)
        return count
    # A merge that changes nothing would drop the patch, which only the user may do.
    if not (resolved and repo.changed("HEAD", resolved.tree)):
        return 0
    undo(repo, repo.copy(commit, repo("rev-parse", "HEAD"), tree=resolved.tree))
    verdict.conflicts = resolved.conflicts
    verdict.set(Outcome.MERGED, picked.conflicts)
    verdict.review = resolver.review(repo, commit, "HEAD")
    return 1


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
    # Slow to import, and seldom needed.
    from vllm_series.build import backends
    from vllm_series.checks.live import runner
    from vllm_series.engine.inputs import Inputs
    from vllm_series.engine.report import results
    from vllm_series.engine.report.results import Status
    from vllm_series.serving.warm import Pool
    from vllm_series.testing.results import belongs_to

    named = {
        v.commit: trailers.live_cases(repo.commits("-1", v.commit)[0].message) for v in verdicts
    }
    built = backends.build(project.pin, repo, backend)
    # The smoke cases tell a release that lacks a feature from one that does not run at all.
    selectors = list(dict.fromkeys([runner.SMOKE, *(case for c in named.values() for case in c)]))
    title = f"Live tests on unpatched {project.pin.config.version}"
    with console.progress(title), Pool(logs) as pool:
        inputs = Inputs(project.work / "inputs")
        tests = runner.LiveTests(project, inputs, selectors)
        cases, _ = tests.on_release(built, logs, inputs.store(), pool)
    if not any(case.outcome == Status.PASSED for case in cases):
        cause = results.error_line(cases[0]) if cases else "no test ran"
        raise SeriesError(f"no live case passes on the new release: {cause}", f"See {logs}")
    for verdict in verdicts:
        own = [c for c in cases if any(belongs_to(c.id, s) for s in named[verdict.commit])]
        passed = sum(case.outcome == Status.PASSED for case in own)
        verdict.behaviour = f"{passed} of {len(own)} cases pass" if own else "names no live cases"
        if own and passed == len(own):
            verdict.behaviour += f": {Outcome.UPSTREAM}"
            verdict.upstream = verdict.upstream_by_behaviour = True
