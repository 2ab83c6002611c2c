"""The files of a cherry-pick that has stopped: what each side has, and their merge."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from vllm_series.pysource import source
from vllm_series.rebase.merging import edits, imports
from vllm_series.rebase.merging.moves import Moves
from vllm_series.rebase.merging.python import Code, FunctionName
from vllm_series.rebase.merging.text import ThreeWay
from vllm_series.system.git import Commit, Git, decode, encode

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

    def merge_into(self, tree: dict[str, Code | None]) -> bool:
        """Put the merged files in `tree`, where None removes a file. Say whether that worked."""
        if not (self.is_plain and self.patched):
            return False
        if not (self.old or self.upstream):  # A new file, which git put in a folder's new place.
            tree[self.path] = self.patched
            return True
        if not self.old:
            return False
        rest: Code | None = self.patched
        for name in self.moved_functions:
            rest = rest and _reverted(self.old, rest, name)
        if not rest:
            return False
        if not self.upstream:
            tree[self.path] = None
        if self.home and self.texts:
            upstream = tree.get(self.home) or self.texts.upstream
            tree[self.home] = ThreeWay(self.path, self.old, rest, upstream).merged()
            if not tree[self.home]:
                return False
        elif not (self.moved_functions and rest.means_the_same(self.old)):
            return False
        return all(self._move_change(name, tree) for name in self.moved_functions)

    def _move_change(self, name: FunctionName, tree: dict[str, Code | None]) -> bool:
        assert self.old and self.patched
        path, new_name = self.moved_functions[name]
        # The work tree has what the patch does to that file, if git could merge that.
        target = tree.get(path) or Code(decode((self.moves.repo.path / path).read_bytes()))
        if new_name not in target.functions:
            return False
        sides = ((self.old, name), (self.patched, name), (target, new_name))
        texts = [code.part(code.functions[key]) for code, key in sides]
        head = "class _:\n" if texts[0][0].isspace() else ""  # So that a method parses.
        if not (merged := ThreeWay(path, *(Code(head + text) for text in texts)).merged()):
            return False
        used = source.names(encode(merged.text))
        added = imports.of(self.patched) - imports.of(self.old)
        target = target.with_part(target.functions[new_name], merged.text.removeprefix(head))
        tree[path] = imports.changed(target, [one for one in added if one.bound in used], ())
        return bool(tree[path])


def _reverted(old: Code, patched: Code, name: FunctionName) -> Code | None:
    """Take the patch's change to one function back, with the imports that only it needed."""
    if name not in patched.functions:
        return None
    change = source.names(encode(patched.part(patched.functions[name])))
    rest = patched.with_part(patched.functions[name], old.part(old.functions[name]))
    added = [one for one in imports.of(rest) - imports.of(old) if one.bound in change]
    if not (bare := imports.changed(rest, (), added)):
        return None
    still_used = source.names(encode(bare.text))
    return imports.changed(rest, (), [one for one in added if one.bound not in still_used])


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
