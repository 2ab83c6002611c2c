"""Moving a work tree to another commit without losing what the user saves at that moment.

Nothing here forces a checkout. git itself compares each file just before it writes it.
"""

from pathlib import PurePosixPath

from vllm_series.series.checkout import backup
from vllm_series.series.checkout.state import BRANCH, operation_in
from vllm_series.system import console, files
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import Git
from vllm_series.system.process import CommandError, tail

_REF = f"refs/heads/{BRANCH}"
_ATTEMPTS = 3


class InTheWayError(SeriesError):
    """The move was refused, and nothing was changed."""


def in_the_way(repo: Git, head: str) -> list[str]:
    """Return the untracked files, ignored ones too, that stand where `head` adds something."""
    found = set()
    for name in repo.changed("HEAD", head, "--diff-filter=A"):
        for place in (name, *map(str, PurePosixPath(name).parents[:-1])):
            path = repo.path / place
            if path.is_symlink() or path.is_file():
                found.add(place)
            elif place == name and path.is_dir():
                found |= {str(p.relative_to(repo.path)) for p in files.files_under(path)}
    return sorted(found - set(repo.names("ls-files"))) if found else []


def gently(repo: Git, start: str, head: str) -> None:
    """Move the branch from `start` to `head`. Edits to other files stay where they are."""
    if blocking := in_the_way(repo, head):
        raise InTheWayError(
            f"the series adds a file where {repo.path} has {console.some(blocking)}",
            "Move yours out of the way.",
        )
    again = "Nothing was changed. Commit or stash that work, then run this again."
    if repo.resolve("HEAD") != start or operation_in(repo):
        raise InTheWayError(f"git was used in {repo.path} during this run", again)
    try:
        repo("checkout", "-q", "--no-overwrite-ignore", "-B", BRANCH, head)
    except CommandError as error:
        if "Aborting" not in error.output:
            raise
        message = f"a file was saved in {repo.path} during this run:\n{tail(error.output)}"
        raise InTheWayError(message, again) from None
    if (previous := repo.resolve(f"{BRANCH}@{{1}}")) and head != start != previous:
        console.warn(f"a commit was made during this run; it is {backup.keep(repo, previous)}")


def with_backup(repo: Git, head: str) -> None:
    """Save all work under a backup ref, and make the branch and the files exactly `head`."""
    for attempt in range(1, _ATTEMPTS + 1):
        start = repo.resolve(_REF)
        ref = backup.save_tree(repo, *in_the_way(repo, head))
        console.say(f"Saved the work in {repo.path} as {ref}; `git show {ref}:FILE` reads a file")
        if operation := operation_in(repo):
            repo(operation, *(("reset", "HEAD") if operation == "bisect" else ("--quit",)))
        # With the backup as the index, git refuses to touch a file that has changed since.
        repo("read-tree", ref)
        repo.run("update-index", "-q", "--refresh", check=False)
        try:
            repo("read-tree", "-m", "-u", ref, head)
            repo("update-ref", "-m", "vllm-series: refresh", _REF, head, start or "")
            repo("symbolic-ref", "HEAD", _REF)
            return
        except CommandError:
            repo("read-tree", "HEAD")
            if attempt == _ATTEMPTS:
                raise
