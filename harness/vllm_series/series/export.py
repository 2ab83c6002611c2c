"""The `export` command: writing the checkout's commits back to the pin's folder.

The new files are first applied to a scratch copy. Nothing is written unless every tree, author,
date and message comes back the same. A file whose patch has not changed keeps its bytes.
"""

from msgspec.structs import replace

from vllm_series.pins.project import Project
from vllm_series.series import followers, following, mailbox, patch_files
from vllm_series.series.carry_change import Series
from vllm_series.series.checkout import apply, backup, ignored
from vllm_series.series.checkout.exportable import (
    refuse_conflict_markers,
    require_settled,
    tidied,
    verify,
)
from vllm_series.series.checkout.state import Checkout
from vllm_series.series.patch_files import PatchFile
from vllm_series.system import console, files, hints
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import Commit


def export(project: Project, *, force: bool = False) -> list[PatchFile]:
    project.require_own_series()
    with project.locked():
        checkout = apply.ensure(project)
        folder = project.pin.folder
        require_settled(checkout)
        if not force:
            ignored.require_none_needed(checkout)
        old = following.load(project.pin)
        commits = tidied(checkout.git, checkout.commits())
        overwrites = checkout.series_changed()
        if overwrites and (not force or checkout.synced.base_key != project.pin.base_key):
            raise SeriesError(
                f"{folder} has changed since this checkout was made, and an export would undo that",
                f"{hints.command('apply', force=True)} takes the new files, and saves your commits "
                "under a backup ref to cherry-pick from. If only patch files changed, "
                f"{hints.command('export', force=True)} saves a copy of them and overwrites them.",
            )
        new = mailbox.write(checkout.git, commits)
        if not (overwrites or project.pin.leader):
            new = _keep_unchanged(checkout, commits, old, new)
        if not force:
            known = {patch.data for patch in old}
            for commit, patch in zip(commits, new, strict=True):
                if patch.data not in known:
                    refuse_conflict_markers(commit, patch)
        tip = verify(checkout.git, checkout.synced.base, commits, new)
        if overwrites:
            saved = backup.new_folder(project, "patches")
            for patch in old:
                files.write(saved / patch.name, patch.data)
            console.say(f"Saved the overwritten patch files in {saved}")
        _store(checkout, tip, old, new, force=force)
        key = patch_files.digest(following.load(project.pin))
        apply.adopt(checkout, replace(checkout.synced, series=key, tip=tip))
        if left := checkout.uncommitted():
            console.warn(
                f"only commits are exported; the checkout also holds:{console.bullets(left)}"
            )
        followers.require_none_behind(project.pin)
        return new


def _store(
    checkout: Checkout, tip: str, old: list[PatchFile], new: list[PatchFile], *, force: bool
) -> None:
    """With `force`, a follower counts as having taken in all of its leader's changes."""
    repo, pin, start = checkout.git, checkout.project.pin, checkout.synced.base
    old_tip = checkout.synced.tip
    if checkout.series_changed() and (pin.leader or followers.of(pin)):
        old_tip = apply.applied(repo, checkout.project).tip
    before, after = (Series(start, repo.commits(f"{start}..{end}")) for end in (old_tip, tip))
    with followers.kept_up(checkout.project, repo, before, after):
        if pin.leader:
            unchanged = set(map(following.essence, mailbox.write(repo, before.commits)))
            edited = {patch.slug for patch in new if following.essence(patch) not in unchanged}
            behind = [] if force else [slug for slug in following.behind(pin) if slug not in edited]
            leader = following.load(pin.leader)
            stored = following.stored_form(repo, start, after.commits, new, leader, behind=behind)
            patch_files.store(pin.folder, stored)
            if only_here := [patch.name for patch in stored if patch.slug in edited]:
                console.say(
                    f"{console.some(only_here)} is stored for {pin.name} alone. "
                    f"A change for every release belongs in {pin.leader.name}."
                )
        elif new != old:
            patch_files.store(pin.folder, new, replacing=old)


def _keep_unchanged(
    checkout: Checkout, commits: list[Commit], old: list[PatchFile], new: list[PatchFile]
) -> list[PatchFile]:
    """Keep the name and bytes of a file whose patch is the same, however it was formatted."""
    synced = checkout.synced
    if synced.tip == checkout.git.resolve("HEAD"):
        return old
    before = mailbox.write(checkout.git, checkout.git.commits(f"{synced.base}..{synced.tip}"))
    kept = {canonical.data: patch for canonical, patch in zip(before, old, strict=True)}
    return [
        PatchFile(f"{patch.name[:5]}{same.slug}.patch", same.data)
        if (same := kept.get(patch.data))
        else patch
        for patch in new
    ]
