"""Handing a conflict to the user, and taking back what they made of it."""

import re
from collections.abc import Callable
from enum import StrEnum

from vllm_series.series import messages
from vllm_series.series.checkout import exportable
from vllm_series.series.checkout.state import BRANCH, operation_in, uncommitted_in
from vllm_series.system import console
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import Commit, Git

# Refs to what the user committed, before the harness put the patch's own message back.
RESOLVED = "refs/resolved"

# An empty commit that follows the conflicting one in the same cherry-pick. `--continue` and
# `--skip` go on to it and `--abort` does not; nothing else tells the last two apart.
_MARK = "vllm-series: the conflict was dealt with"


class Dealt(StrEnum):
    RESOLVED = "resolved by you"
    DROPPED = "dropped by you"


def hand_over(repo: Git, commit: Commit) -> None:
    """Leave the repository in the middle of picking `commit`, even if that has no conflict."""
    mark = repo("commit-tree", commit.tree, "-p", commit.id, "-m", _MARK)
    # An editor that fails stops the pick just before its commit.
    picking = ("cherry-pick", "--cleanup=verbatim", "--allow-empty", "--edit", commit.id, mark)
    repo.with_env(GIT_EDITOR="false").run(*picking, check=False)
    repo("config", "--file", ".git/sequencer/opts", "--unset", "options.edit")


def take_back(
    repo: Git, commit: Commit, start: str, how: str, flaws_of: Callable[[str], list[str]]
) -> Dealt | None:
    """Check the user's work on `commit`, which was to go on `start`, and say what they did.

    None means that they backed out of the conflict. `how` is the hint for a refusal.
    """
    git_dir = repo.path / ".git"
    name = f'"{commit.subject}"'
    if uncommitted_in(repo) or (git_dir / "CHERRY_PICK_HEAD").exists():
        raise SeriesError(f"the conflict in {name} is not resolved and committed", how)
    if (git_dir / "sequencer").exists():  # They used `git commit`.
        repo("cherry-pick", "--quit")
    require_on_branch(repo, start)
    made = repo.commits(f"{start}..HEAD")
    if not made:
        return None
    own = [found for found in made if found.subject != _MARK]
    exportable.require_plain(repo, own)

    def has_markers(tip: str) -> bool:
        ours, theirs = (repo.run("diff-tree", "-p", *ends) for ends in ([start, tip], [commit.id]))
        return exportable.conflict_markers(ours.stdout) > exportable.conflict_markers(theirs.stdout)

    if has_markers("HEAD"):
        raise SeriesError(
            f"the resolution of {name} holds conflict markers",
            f"In {repo.path}, take them out, commit that, and run this again.",
        )
    if own and (flaws := flaws_of(own[-1].id)):
        raise SeriesError(
            f"the resolution of {name} does not hold together:{console.bullets(flaws)}",
            f"In {repo.path}, mend that, commit it, and run this again.",
        )
    # The resolution lasts until it is sound. Any later commit is a patch of its own.
    skipped = made[0].subject == _MARK
    sound = (n for n, c in enumerate(own[:-1], 1) if not has_markers(c.id) and not flaws_of(c.id))
    count = 0 if skipped else next(sound, len(own))
    resolution = own[:count]
    tip = start
    if resolution:
        message = _message(commit, resolution)
        tip = repo.copy(commit, start, tree=resolution[-1].tree, message=message)
    for extra in own[count:]:
        tip = repo.copy(extra, tip, message=messages.storable(extra.message))
    if all(_bare(found.message) == _bare(commit.message) for found in resolution):
        repo("update-ref", f"{RESOLVED}/{made[-1].id}", made[-1].id)
    repo("update-ref", "-m", "vllm-series: resolved", "HEAD", tip, made[-1].id)
    return Dealt.DROPPED if skipped else Dealt.RESOLVED


def require_on_branch(repo: Git, start: str) -> None:
    if operation := operation_in(repo):
        raise SeriesError(f"a {operation} is under way in {repo.path}", "Finish or abort it.")
    if repo("branch", "--show-current") != BRANCH:
        raise SeriesError(f"{repo.path} is not on its branch", f"Run `git switch {BRANCH}` there.")
    if not repo.succeeds("merge-base", "--is-ancestor", start, "HEAD"):
        raise SeriesError(
            f"the branch in {repo.path} has lost patches that were already carried",
            f"Go back with `git reset --keep {start[:12]}` there. Change them in the new pin.",
        )


def _bare(message: str) -> str:
    """Return the message as git's editor leaves it, without the lines that start with #."""
    return messages.tidy(re.sub(r"(?m)^#.*\n?", "", message))


def _message(original: Commit, own: list[Commit]) -> str:
    """Keep the patch's message, unless the user edited its body while resolving it."""
    first = own[0]
    edited = first.subject == original.subject and _bare(first.message) != _bare(original.message)
    if edited:
        return messages.storable(re.sub(r"(?m)^# Conflicts:\n(#.*\n?)*", "", first.message))
    if first.subject != original.subject or len(own) > 1:
        console.say(f'What you committed is now the one patch "{original.subject}"')
    return original.message
