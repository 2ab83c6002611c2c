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


@dataclass(frozen=True)
class Resolutions:
    folder: Path

    @classmethod
    def of(cls, project: Project) -> "Resolutions":
        """All pins share them, since a series meets the same conflict from one pin or the next."""
        return cls(project.root / "work" / ".resolutions" / str(FORMAT))

    def keep(self, repo: Git, conflict: KnownConflict, resolved: str) -> None:
        diff = repo.run("diff-tree", "-p", "--binary", conflict.tree, resolved, check=False)
        if diff.returncode == 0:  # The user's `git gc` may have removed that tree.
            files.write(self.folder / f"{conflict.key}.diff", diff.stdout)

    def reuse(self, repo: Git, commit: Commit) -> str | None:
        """Return the tree that an earlier resolution makes of the conflict that is under way."""
        if not self.folder.is_dir():
            return None
        conflict = identify(repo, commit)
        saved = self.folder / f"{conflict.key}.diff"
        if not saved.is_file():
            return None
        with repo.neutral() as scratch:
            scratch("read-tree", conflict.tree)
            fits = not saved.stat().st_size or scratch.succeeds("apply", "--cached", saved)
            return scratch("write-tree") if fits else None
