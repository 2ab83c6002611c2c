"""Which backports the history of a clone has already."""

import re
from collections.abc import Sequence

from vllm_series.pins.pin import Repository
from vllm_series.pins.target import NewBase
from vllm_series.series import trailers
from vllm_series.system.git import Commit, Git


def _in_history(clone: Git, tip: str, patch: Commit) -> str:
    """Return the id of upstream's commit for a backport, if `tip` comes after it."""
    detail = trailers.status(patch.message).detail
    if named := re.search(r"\b[0-9a-f]{7,40}\b", detail):
        commit = clone.resolve(named[0])
        if commit and clone.succeeds("merge-base", "--is-ancestor", commit, tip):
            return commit
    # vLLM squashes a pull request into one commit, whose subject ends with its number.
    if number := re.search(r"/pull/(\d+)", detail):
        ending = f"(#{number[1]})"
        found = clone.commits("--fixed-strings", f"--grep={ending}", tip)
        return next((commit.id for commit in found if commit.subject.endswith(ending)), "")
    return ""


def _may_be_reverted(clone: Git, tip: str, commit: str) -> bool:
    subject = clone.commits("-1", commit)[0].subject
    clues = [commit[:7], re.sub(r" \(#\d+\)$", "", subject), *re.findall(r"#\d+", subject)]
    reverts = clone.commits("--regexp-ignore-case", "--grep=revert", f"{commit}..{tip}")
    return any(clue in later.message for later in reverts for clue in clues)


def commits_in(to: NewBase, patches: Sequence[Commit]) -> dict[str, str]:
    """Return upstream's commit for each of these `patches` that is a backport of one in `to`."""
    if not (to.clone and isinstance(to.source, Repository)):
        return {}
    clone, tip = Git.open(to.clone), to.source.commit
    found = {}
    for patch in patches:
        if trailers.describe_status(patch.message).startswith(trailers.State.BACKPORT):
            commit = _in_history(clone, tip, patch)
            if commit and not _may_be_reverted(clone, tip, commit):
                found[patch.id] = commit
    return found
