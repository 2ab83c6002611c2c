"""A verdict for each patch against a new base."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from vllm_series.pins.project import Project
from vllm_series.pysource import functions, source
from vllm_series.rebase import explain, overlap, resolver
from vllm_series.rebase.causes import Cause, FileConflict
from vllm_series.rebase.merging import files as conflicting
from vllm_series.rebase.needs import LeftOut
from vllm_series.rebase.resolutions import Resolutions
from vllm_series.rebase.verdict import Outcome, PatchVerdict
from vllm_series.series import trailers
from vllm_series.series.checkout import base
from vllm_series.series.checkout.pick import pick, undo
from vllm_series.series.checkout.relocate import Layouts, Relocated
from vllm_series.system import console
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import Commit, Git

if TYPE_CHECKING:
    from vllm_series.build.runtime import BackendChoice
    from vllm_series.rebase.soundness import Soundness

# How many later patches are tried together with one that conflicts, in case upstream has them all.
_MOST_FOLLOW_UPS = 20


def untried(commits: Sequence[Commit], in_history: Mapping[str, str]) -> list[PatchVerdict]:
    """`in_history` has upstream's commit for each backport that the target's history holds."""
    verdicts = list(map(PatchVerdict.of, commits))
    for verdict in verdicts:
        verdict.upstream_commit = in_history.get(verdict.commit, "")
    return verdicts


@lru_cache(maxsize=1)
def _relocator(path: Path, old_release: str) -> Callable[[Commit], Relocated]:
    repo = Git(path)
    return cache(Layouts(repo, old_release, repo("rev-parse", base.TAG)).relocate)


def relocated(repo: Git, commits: Sequence[Commit], at: int) -> Relocated:
    """Return a patch with its new files beside their neighbours on the new release."""
    return _relocator(repo.path, commits[0].parents[0])(commits[at])


def by_content(
    repo: Git,
    commits: Sequence[Commit],
    sound: Soundness | None = None,
    merge: Resolutions | None = None,
    in_history: Mapping[str, str] | None = None,
) -> list[PatchVerdict]:
    """Try each patch in turn on HEAD, leaving out those that do not carry. HEAD is put back.

    Without `sound`, a clean verdict says only that the patch applies as text.
    With `merge`, the conflicts that are safe to resolve are resolved, here and below.
    """
    verdicts = untried(commits, in_history or {})
    if sound:
        look_ahead(repo, commits, verdicts, 0, sound, merge)
    else:
        _as_text(repo, commits, verdicts, 0, set(), None, None)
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
        heads = _as_text(repo, commits, verdicts, first, unsound, merge, sound)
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
    sound: Soundness | None,
) -> dict[int, str]:
    """Pick all but the `unsound` patches, and return the new commit of each that carries."""
    start = repo("rev-parse", "HEAD")
    heads = {}
    left_out = LeftOut(repo)
    moved = {
        old: new
        for at in range(len(commits))
        for old, new in relocated(repo, commits, at).moved.items()
    }
    at = first
    while at < len(commits):
        verdict = verdicts[at]
        # Finding these with the static step would take a round for each link of a chain.
        if sound and at not in unsound and (uses := sound.uses(at, unsound)):
            verdict.set(Outcome.BLOCKED, sorted(uses), sorted({n + 1 for n in uses.values()}))
            unsound.add(at)
        if at in unsound:
            left_out.add(at + 1, commits[at])
            at += 1
            continue
        needs = left_out.needed_by(commits[at])
        needs = {moved.get(name, name): number for name, number in needs.items()}
        count = _try(repo, commits, verdicts, at, merge, blocked_in=needs)
        if needs and (own := [name for name in verdict.files if name not in needs]):
            verdict.set(Outcome.CONFLICT, own)
            verdict.needs = sorted(set(needs.values()))
        elif needs and verdict.outcome != Outcome.CLEAN and not verdict.upstream_commit:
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


def _went_astray(repo: Git, commit: Commit) -> list[FileConflict]:
    """Return the files that git took for renamed, where the patch went into another class."""

    def classes(old: str, new: str, paths: Collection[str]) -> set[str]:
        changed = (functions.changed(repo.read(old, p), repo.read(new, p)) for p in paths)
        return {name.rpartition(".")[0] for names in changed for name in names}

    meant, made = (
        set(repo.changed(commit.parents[0], commit.id)),
        set(repo.changed("HEAD~", "HEAD")),
    )
    gone, homes = (sorted(filter(source.in_package, p)) for p in (meant - made, made - meant))
    if not homes or classes("HEAD~", "HEAD", homes) <= classes(commit.parents[0], commit.id, gone):
        return []
    return [FileConflict(path, Cause.MOVED, 1, moved_to=homes) for path in gone or homes]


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
    placed = relocated(repo, commits, at)
    verdict = verdicts[at]
    picked = pick(repo, placed.commit.id)
    if picked.empty:
        verdict.set_upstream("it would change nothing in the release")
        return 1
    if picked.conflicts:
        count = _settle(repo, commits, verdicts, at, picked.conflicts, merge, blocked_in)
    elif doubts := _went_astray(repo, placed.commit) + [
        FileConflict(path, Cause.SPLIT, 1, moved_to=to) for path, to in placed.undecided.items()
    ]:
        undo(repo, "HEAD~")
        verdict.conflicts = doubts
        verdict.set(Outcome.CONFLICT, [doubt.file for doubt in doubts])
        count = 0
    else:
        verdict.set(Outcome.CLEAN)
        count = 1
    if not verdict.upstream:
        verdict.notes = [f"Its new {old} is now {new}." for old, new in placed.moved.items()]
    return count


def _settle(
    repo: Git,
    commits: Sequence[Commit],
    verdicts: Sequence[PatchVerdict],
    at: int,
    conflicts: list[str],
    merge: Resolutions | None,
    blocked_in: Collection[str],
) -> int:
    """Do the rest of `_try` for a cherry-pick that has stopped at `conflicts`."""
    commit = commits[at]
    verdict = verdicts[at]
    unmerged = conflicting.unmerged(repo, commit)
    old_release = commits[0].parents[0]
    verdict.conflicts = [explain.of(f, old_release) for f in unmerged if f.path not in blocked_in]
    verdict.set(Outcome.CONFLICT, conflicts)
    changes_more = set(repo.names("diff-index", "--cached", "--name-only", "HEAD")) - set(conflicts)
    resolved = None
    if merge and not blocked_in:
        resolved = resolver.resolve(repo, commit, unmerged, verdict.conflicts, merge)
    undo(repo)
    if verdict.upstream_commit:
        verdict.set_upstream(f"the target has commit {verdict.upstream_commit[:12]}, not reverted")
        return 1
    if not changes_more and overlap.has_change(repo, commit, conflicts):
        verdict.set_upstream("the release has each of its edits, in the same function")
        return 1
    if not blocked_in and (count := _merged_together(repo, commits, at, conflicts)):
        for later in verdicts[at : at + count]:
            later.set_upstream(f"the release has what patches {at + 1} to {at + count} do together")
        return count
    # A merge that changes nothing would drop the patch, which only the user may do.
    if not (resolved and repo.changed("HEAD", resolved.tree)):
        return 0
    undo(repo, repo.copy(commit, repo("rev-parse", "HEAD"), tree=resolved.tree))
    verdict.conflicts = resolved.conflicts
    verdict.set(Outcome.MERGED, conflicts)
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
