"""Carrying a commit to another base with a true three-way merge.

`git am --3way` merges only when the patch does not apply, so it can put a hunk into a function
that merely looks like the right one. A cherry-pick always knows where the lines went.
"""

from dataclasses import dataclass, field

from vllm_series.system.git import Git, decode
from vllm_series.system.process import CommandError


@dataclass(frozen=True)
class Picked:
    conflicts: list[str] = field(default_factory=list)
    # The base has the change already.
    empty: bool = False


def pick(repo: Git, commit: str, *options: str) -> Picked:
    """Cherry-pick onto HEAD. A conflict is left as git leaves it; see `undo`."""
    done = repo.run("cherry-pick", "--cleanup=verbatim", *options, commit, check=False)
    if done.returncode == 0:
        return Picked()
    if conflicts := repo.names("diff-files", "--name-only", "--diff-filter=U"):
        return Picked(conflicts=list(dict.fromkeys(conflicts)))
    if repo.resolve("CHERRY_PICK_HEAD"):
        # git can also report a conflict and leave every file merged.
        if changed := repo.names("diff-index", "--cached", "--name-only", "HEAD"):
            return Picked(conflicts=changed)
        undo(repo)
        return Picked(empty=True)
    raise CommandError(["git", "cherry-pick", commit], done.returncode, decode(done.stderr))


def undo(repo: Git, to: str = "HEAD") -> None:
    """For the harness's own trees only: this discards edits."""
    repo("reset", "-q", "--hard", to)
