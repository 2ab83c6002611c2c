"""Putting a patch's new files where another release has put their neighbours."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePosixPath

from vllm_series.system import files
from vllm_series.system.git import NO_COMMIT, Commit, Git, encode


def _folder(path: str) -> str:
    return str(PurePosixPath(path).parent)


@dataclass(frozen=True)
class Relocated:
    commit: Commit
    # The new path of each file that follows its neighbours.
    moved: dict[str, str] = field(default_factory=dict)
    # For each file whose neighbours went to several folders, those folders.
    undecided: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Layouts:
    """Where the files of the release `old` are in the release `new`. Both are in `repo`."""

    repo: Git
    old: str
    new: str

    @cached_property
    def _folders(self) -> list[set[str]]:
        listings = (
            self.repo.names("ls-tree", "-rd", "--name-only", r) for r in (self.old, self.new)
        )
        return [{".", *names} for names in listings]

    @cached_property
    def renamed(self) -> dict[str, str]:
        options = ("-r", "--name-status", "--find-renames", "-l0", "--diff-filter=R")
        fields = self.repo.names("diff-tree", *options, self.old, self.new)
        return dict(zip(fields[1::3], fields[2::3], strict=True))

    def _homes(self, path: str) -> dict[str, list[str]]:
        """Return the folders to which a file's neighbours went, each with those that went there."""
        before, after = self._folders
        folder = next(str(f) for f in PurePosixPath(path).parents if str(f) in before)
        homes = defaultdict(list)
        if folder not in after:
            for old, new in self.renamed.items():
                if _folder(old) == folder and not old.endswith("__init__.py"):
                    homes[str(_folder(new) / PurePosixPath(path).relative_to(folder))].append(new)
        return homes

    def _likeness(self, text: bytes, neighbour: str) -> float:
        """The share of imported names that two files have in common."""
        ours, theirs = (
            set(re.findall(rb"\w+", b" ".join(re.findall(rb"(?m)^(?:from|import) .*", code))))
            for code in (text, self.repo.read(self.new, neighbour) or b"")
        )
        return len(ours & theirs) / max(len(ours | theirs), 1)

    def relocate(self, commit: Commit) -> Relocated:
        """Return a copy of `commit` whose new files are in no folder that the new release lacks.

        Where a folder was split, a test joins the neighbour that it is most like.
        """
        moved = {}
        undecided = {}
        for path in self.repo.changed(commit.parents[0], commit.id, "--diff-filter=A"):
            homes = self._homes(path)
            if len(homes) > 1 and not path.startswith("tests/"):
                undecided[path] = sorted(map(_folder, homes))
            elif homes:
                text = self.repo.read(commit.id, path) or b""
                scores = {h: max(self._likeness(text, n) for n in homes[h]) for h in sorted(homes)}
                moved[path] = max((score, len(homes[h]), h) for h, score in scores.items())[2]
        if not moved:
            return Relocated(commit, undecided=undecided)
        with files.temporary() as folder:
            index = self.repo.with_env(GIT_INDEX_FILE=str(folder / "index"))
            index("read-tree", commit.tree)
            entries = ""
            for entry in index.with_env(GIT_LITERAL_PATHSPECS="1").names("ls-files", "-s", *moved):
                details, _, path = entry.partition("\t")
                entries += f"0 {NO_COMMIT}\t{path}\0{details}\t{moved[path]}\0"
            index("update-index", "-z", "--index-info", stdin=encode(entries))
            tree = index("write-tree")
        copy = self.repo.copy(commit, commit.parents[0], tree=tree)
        return Relocated(replace(commit, id=copy, tree=tree), moved, undecided)
