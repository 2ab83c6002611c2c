"""Saving a checkout's work before FORCE=1 overwrites it.

The backup is a commit. Its tree is the work tree, and its parents are HEAD and the index.
"""

import tempfile
import time
from pathlib import Path

from vllm_series.pins.project import Project
from vllm_series.series.checkout.state import BRANCH
from vllm_series.system import files
from vllm_series.system.git import Git, encode

REFS = "refs/backup"


def stamp() -> str:
    return time.strftime("%Y%m%d-%H%M%S", time.gmtime())


def new_folder(project: Project, name: str) -> Path:
    backups = project.work / "backups"
    backups.mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=f"{name}-{stamp()}-", dir=backups))


def move_aside(project: Project, folder: Path) -> Path:
    """Move a whole folder, with all that git would not keep, among the backups."""
    return folder.rename(new_folder(project, folder.name))


def snapshot(repo: Git, *also: str) -> str:
    """The work tree as a tree object, with untracked files and the ignored paths in `also`."""
    with files.temporary() as folder:
        scratch = repo.with_env(GIT_INDEX_FILE=str(folder / "index"), GIT_LITERAL_PATHSPECS="1")
        scratch("read-tree", "HEAD")
        # Ignored files that the user staged by force are work too.
        added = repo.names("diff-index", "--cached", "--name-only", "--diff-filter=A", "HEAD")
        scratch("add", "--all")
        if forced := [name for name in (*added, *also) if (repo.path / name).exists()]:
            listing = encode("\0".join(forced))
            scratch(
                "add", "--force", "--pathspec-from-file=-", "--pathspec-file-nul", stdin=listing
            )
        return scratch("write-tree")


def keep(repo: Git, commit: str) -> str:
    """Give `commit` a backup ref, and return the ref."""
    ref = f"{REFS}/{stamp()}-{commit[:7]}"
    repo("update-ref", ref, commit)
    return ref


def save_tree(repo: Git, *also: str) -> str:
    """Make a ref whose tree is the work tree. Its parents keep HEAD, the branch and the index."""
    parents = [repo.resolve("HEAD"), repo.resolve(f"refs/heads/{BRANCH}")]
    index = repo.run("write-tree", check=False)  # Fails during a conflict.
    if index.returncode == 0:
        tree = index.stdout.decode().strip()
        parents.append(repo("commit-tree", tree, "-p", "HEAD", "-m", "Backup of the index"))
    options = [word for parent in dict.fromkeys(parents) if parent for word in ("-p", parent)]
    commit = repo("commit-tree", snapshot(repo, *also), *options, "-m", "Backup of the work tree")
    return keep(repo, commit)
