"""Writing the checkout's commits back to the pin's folder."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from vllm_series.checkout import apply, backup
from vllm_series.checkout.state import BRANCH, Checkout
from vllm_series.patchfiles import mailbox, messages, series
from vllm_series.patchfiles.series import PatchFile
from vllm_series.pins.project import Project
from vllm_series.system import console, files, hints
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import Commit, Git

_REWORD = (
    "Change that commit with `git rebase -i base`. In a message, indent any line that starts "
    "with `---`, `diff -` or `Index: `. No file was changed."
)


def export(project: Project, *, force: bool = False) -> list[PatchFile]:
    project.require_own_series()
    with project.locked():
        checkout = apply.ensure(project)
        folder = project.pin.folder
        require_settled(checkout)
        old = series.load(folder)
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
        if not overwrites:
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
        if new != old:
            series.store(folder, new, replacing=old)
        apply.adopt(checkout, replace(checkout.synced, series=series.digest(new), tip=tip))
        if left := checkout.uncommitted():
            console.warn(
                f"only commits are exported; the checkout also holds:{console.bullets(left)}"
            )
        return new


def tidied(repo: Git, commits: list[Commit]) -> list[Commit]:
    """Return the commits, or copies of them whose messages have the white space of a patch file."""
    if all(commit.message == messages.tidy(commit.message) for commit in commits):
        return commits
    require_plain(repo, commits)
    start = tip = commits[0].parents[0]
    for commit in commits:
        tip = repo.copy(commit, tip, message=messages.tidy(commit.message))
    return repo.commits(f"{start}..{tip}")


def conflict_markers(diff: bytes) -> int:
    return len(re.findall(rb"^\+(?:<{7}|\|{7}|>{7})(?: |\r?$)", diff, re.MULTILINE))


def refuse_conflict_markers(commit: Commit, patch: PatchFile) -> None:
    if conflict_markers(patch.data):
        raise SeriesError(
            f"{commit.label} adds conflict markers",
            f"Take them out and amend it. If they are meant, run "
            f"{hints.command('export', force=True)}.",
        )


def require_settled(checkout: Checkout) -> None:
    if operation := checkout.operation():
        raise SeriesError(
            f"a {operation} is under way in {checkout.path}",
            "Continue or abort it there, as `git status` describes.",
        )
    if not checkout.on_branch():
        raise SeriesError(f"{checkout.path} is not on its branch", f"Run `git switch {BRANCH}`.")
    if not checkout.git.succeeds("merge-base", "--is-ancestor", checkout.synced.base, "HEAD"):
        raise SeriesError(
            f"the branch in {checkout.path} no longer starts at the release",
            "Rebase your commits onto the tag `base`.",
        )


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


def require_plain(repo: Git, commits: Sequence[Commit]) -> None:
    """Refuse the commits that no patch file can hold."""
    for commit in commits:
        if len(commit.parents) != 1:
            kind = "a merge" if commit.parents else "a root commit"
            raise SeriesError(f"{commit.label} is {kind}", "Rebase it into a straight line.")
    parent_trees = repo("rev-parse", *(f"{c.parents[0]}^{{tree}}" for c in commits)).split()
    for commit, parent_tree in zip(commits, parent_trees, strict=True):
        if commit.tree == parent_tree:
            raise SeriesError(f"{commit.label} is empty", "Drop it with `git rebase -i`.")


def verify(repo: Git, base: str, commits: Sequence[Commit], patches: Sequence[PatchFile]) -> str:
    """Apply `patches` to a scratch copy, require `commits` back, and return the new tip."""
    require_plain(repo, commits)
    try:
        tip = [base, *mailbox.apply(repo, base, patches)][-1]
    except mailbox.PatchError as error:
        label = commits[error.number - 1].label
        message = f"{label} would not survive as a patch file: {error.reason}"
        raise SeriesError(message, _REWORD) from None
    for commit, copy in zip(commits, repo.commits(f"{base}..{tip}"), strict=True):
        if commit.content != copy.content:
            parts = ("files", "author", "author", "date", "message")
            pairs = zip(parts, commit.content, copy.content, strict=True)
            part = next(name for name, ours, theirs in pairs if ours != theirs)
            raise SeriesError(f"a patch file would change the {part} of {commit.label}", _REWORD)
    return tip
