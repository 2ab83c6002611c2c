"""Resolutions that the user has made, kept for when the same conflict comes again.

Each is a diff from the conflict, markers and all, to what the user committed. Unlike git's rerere,
that also holds what they changed in other files to make it work.
"""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import msgspec

from vllm_series.pins.project import Project
from vllm_series.series import unified
from vllm_series.system import files
from vllm_series.system.git import Commit, Git

FORMAT = 1

# A marker's label names a commit, whose id is not the same the next time.
_LABEL = re.compile(rb"(?m)^(<{7}|\|{7}|>{7}) .*")
_CONFLICT = re.compile(rb"(?ms)^<{7} .*?^>{7} ")


class KnownConflict(msgspec.Struct, frozen=True):
    key: str
    # The work tree at the conflict, with the same label on every marker.
    tree: str


def _work_tree(repo: Git) -> str:
    """Return it as a tree. The index keeps its conflicts, since a copy of it is used."""
    with files.temporary() as folder:
        index = shutil.copy2(repo.path / ".git/index", folder)
        copy = repo.with_env(GIT_INDEX_FILE=str(index))
        copy("add", "--update")
        return copy("write-tree")


def identify(repo: Git, commit: Commit) -> KnownConflict:
    """Describe the conflict in which the cherry-pick of `commit` has just stopped."""
    parts: list[str | bytes] = []
    originals = {}
    for name in sorted(set(repo.names("diff-files", "--name-only", "--diff-filter=U"))):
        path = repo.path / name
        regions = []
        if path.is_file() and not path.is_symlink():
            originals[path] = path.read_bytes()
            path.write_bytes(plain := _LABEL.sub(rb"\1 side", originals[path]))
            regions = _CONFLICT.findall(plain)
        # With no markers, as when the file is gone, the conflict is the patch's whole change to it.
        whole = (repo.read(revision, name) or b"" for revision in (commit.parents[0], commit.id))
        parts += [name, *(regions or whole)]
    found = KnownConflict(files.digest(*parts), _work_tree(repo))
    for path, data in originals.items():
        path.write_bytes(data)
    return found


def _is_anchored(repo: Git, tree: str, diff: bytes) -> bool:
    """Whether each hunk has only one place: at a conflict, or in a file that is just as it was.

    Any other hunk could fit a function that merely looks like the one that it was made for.
    """
    for file in unified.parse(diff)[1]:
        marked = (any(b"<<<<<<< " in line for line in hunk.side(b"-")) for hunk in file.hunks)
        if file.old and not all(marked):
            was = file.headers.get("index", "").partition("..")[0]
            now = repo.run("rev-parse", f"{tree}:{file.old.removeprefix('a/')}", check=False).stdout
            if not (was and now.startswith(was.encode())):
                return False
    return True


@dataclass(frozen=True)
class Resolutions:
    """All pins share them, since a series meets the same conflict from one pin or the next."""

    shared: Path
    # Those of a rebase under way. They are shared only if it is finished.
    pending: Path | None = None

    @classmethod
    def of(cls, project: Project, rebase: Path | None = None) -> "Resolutions":
        shared = project.root / "work" / ".resolutions" / str(FORMAT)
        return cls(shared, rebase and rebase / "resolutions")

    def keep(self, repo: Git, conflict: KnownConflict, resolved: str) -> None:
        assert self.pending
        diff = repo.run("diff-tree", "-p", "--binary", conflict.tree, resolved, check=False)
        if diff.returncode == 0:  # The user's `git gc` may have removed that tree.
            files.write(self.pending / f"{conflict.key}.diff", diff.stdout)

    def share(self) -> None:
        for path in self.pending.glob("*.diff") if self.pending else ():
            files.write(self.shared / path.name, path.read_bytes())

    def reuse(self, repo: Git, commit: Commit) -> str | None:
        """Return the tree that an earlier resolution makes of the conflict that is under way."""
        if not (folders := [f for f in (self.pending, self.shared) if f and f.is_dir()]):
            return None
        conflict = identify(repo, commit)
        paths = (folder / f"{conflict.key}.diff" for folder in folders)
        if not (saved := next(filter(Path.is_file, paths), None)):
            return None
        if not (diff := saved.read_bytes()):
            return conflict.tree
        with repo.neutral() as scratch:
            scratch("read-tree", conflict.tree)
            fits = _is_anchored(repo, conflict.tree, diff)
            return (
                scratch("write-tree")
                if fits and scratch.succeeds("apply", "--cached", saved)
                else None
            )
