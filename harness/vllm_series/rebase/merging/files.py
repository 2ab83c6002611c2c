"""The files of a cherry-pick that has stopped: what each side has, and their merge."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from vllm_series.rebase.merging import edits
from vllm_series.rebase.merging.moves import Moves
from vllm_series.rebase.merging.python import Code, FunctionName
from vllm_series.rebase.merging.text import ThreeWay
from vllm_series.system.git import Commit, Git, decode

_PLAIN_MODES = ("100644", "100755")
# Git's numbers for the three versions of a file that conflicts.
_OLD, _UPSTREAM, _PATCHED = "123"


@dataclass(frozen=True)
class Unmerged:
    """One file that conflicts. A side that lacks the file is None."""

    path: str
    old: Code | None
    patched: Code | None
    upstream: Code | None
    # Whether every side that has it has it as text, and with the same mode.
    is_plain: bool
    moves: Moves

    @cached_property
    def home(self) -> str | None:
        """The file's path on the new release, if it is still there."""
        return self.path if self.upstream else self.moves.of_file(self.path)

    @cached_property
    def texts(self) -> ThreeWay | None:
        if not (self.is_plain and self.patched and self.home):
            return None
        upstream = self.upstream or self.moves.code("HEAD", self.home)
        return ThreeWay(self.path, self.old or Code(""), self.patched, upstream)

    @cached_property
    def functions(self) -> list[FunctionName]:
        """The functions in which the patch's changes meet upstream's."""
        if not (self.is_plain and self.old and self.patched and self.path.endswith(".py")):
            return []
        if self.texts:
            mine = [edit for conflict in self.texts.conflicts for edit in conflict.place.mine]
        else:
            mine = edits.between(self.old.text, self.patched.text)
        return [
            name
            for name, lines in sorted(self.old.functions.items(), key=lambda item: item[1].start)
            if any(edit.start < lines.stop and lines.start < edit.end for edit in mine)
        ]

    @cached_property
    def moved_functions(self) -> dict[FunctionName, tuple[str, FunctionName]]:
        """The new home of each of `functions` that is no longer where it was."""
        if not (self.old and self.old == self.moves.code(self.moves.old, self.path)):
            return {}
        gone = [name for name in self.functions if not self._stayed(name)]
        return {name: to for name in gone if (to := self.moves.of_function(self.path, name))}

    def _stayed(self, name: FunctionName) -> bool:
        if not self.texts or name not in self.texts.upstream.functions:
            return False
        lines = self.texts.old.functions[name]
        theirs = (edit for conflict in self.texts.conflicts for edit in conflict.place.theirs)
        removed = {line for edit in theirs for line in edit.old_range}
        return len(removed.intersection(lines)) < len(lines) / 2

    def merged(self) -> Code | None:
        """Code that has moved is never followed: only a person can tell it from a look-alike."""
        if not (self.old and self.upstream and self.texts) or self.moved_functions:
            return None
        return None if self.was_renamed else self.texts.merged()

    @property
    def was_renamed(self) -> bool:
        return self.moves.repo.read(self.moves.old, self.path) is None


def unmerged(repo: Git, commit: Commit) -> list[Unmerged]:
    """List the files in which the cherry-pick of `commit`, now under way, conflicts."""
    blobs: dict[str, dict[str, bytes]] = defaultdict(dict)
    modes = defaultdict(set)
    for entry in repo.names("ls-files", "--unmerged"):
        about, _, path = entry.partition("\t")
        mode, blob, stage = about.split()
        modes[path].add(mode)
        blobs[path][stage] = repo.run("cat-file", "blob", blob, check=False).stdout
    moves = Moves(repo, commit.parents[0])
    found = []
    for path, stages in blobs.items():
        old, patched, upstream = (
            Code(decode(stages[n])) if n in stages else None for n in (_OLD, _PATCHED, _UPSTREAM)
        )
        is_text = not any(b"\0" in data for data in stages.values())
        is_plain = is_text and len(modes[path]) == 1 and modes[path] <= set(_PLAIN_MODES)
        found.append(Unmerged(path, old, patched, upstream, is_plain, moves))
    return found
