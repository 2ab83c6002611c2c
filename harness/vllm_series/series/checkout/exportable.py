"""Whether a checkout's commits can be written as patch files, and read back unchanged."""

import re
from collections.abc import Sequence

from vllm_series.series import mailbox, messages
from vllm_series.series.checkout.state import BRANCH, Checkout
from vllm_series.series.patch_files import MAX_PATCH_BYTES, PatchFile
from vllm_series.system import hints
from vllm_series.system.errors import SeriesError
from vllm_series.system.files import MIB
from vllm_series.system.git import Commit, Git

_REWORD = (
    "Change that commit with `git rebase -i base`. In a message, indent any line that starts "
    "with `---`, `diff -` or `Index: `. No file was changed."
)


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
    for commit, patch in zip(commits, patches, strict=True):
        if len(patch.data) > MAX_PATCH_BYTES:
            raise SeriesError(
                f"{commit.label} makes a patch file of {len(patch.data) // MIB} MiB, "
                f"and the limit is {MAX_PATCH_BYTES // MIB} MiB",
                "Nothing was written. Take the large files out of that commit.",
            )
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
