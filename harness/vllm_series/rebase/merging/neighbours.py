"""Whether two changes that only touch can both be made. In doubt, the answer is no.

In Python, neither side may use a name that the other sets, upstream may not have changed a `return`
or another jump, and each line must still run under the same conditions.
In other code, neither side may add or remove a line.
"""

import ast
from dataclasses import dataclass

from vllm_series.pysource import source
from vllm_series.rebase.merging.edits import Replacement
from vllm_series.rebase.merging.python import Code
from vllm_series.system.git import encode

# A shorter line, such as a closing bracket, says nothing by being in both changes.
_TELLING = 8


@dataclass(frozen=True)
class Change:
    """One side's replacement, with the texts before and after that side's changes."""

    edit: Replacement
    old: Code
    new: Code

    @property
    def bound(self) -> set[str]:
        return self.old.bound_on(self.edit.old_range) | self.new.bound_on(self.edit.new_range)

    @property
    def mentioned(self) -> set[str]:
        lines = [*self.old.lines[self.edit.start : self.edit.end], *self.edit.lines]
        return source.names(encode("".join(line.partition("#")[0] for line in lines)))

    @property
    def code_lines(self) -> list[int]:
        return [n for n in self.edit.new_range if self.new.lines[n].strip()[:1] not in ("", "#")]

    @property
    def definitions(self) -> set[str] | None:
        """Return what it adds to a module or a class, or None if it is not only definitions."""
        names = set()
        for line in self.code_lines:
            owners = [node for node, _ in self.new.enclosing(line)]
            inside = [n for n in owners if getattr(n, "lineno", 0) - 1 not in self.edit.new_range]
            if not all(isinstance(node, ast.Module | ast.ClassDef) for node in inside):
                return None
            if owners and owners == inside:
                bound = self.new.bound_on([line])
                if not (bound or self.new.lines[line].strip().startswith(('"""', "@"))):
                    return None
                names |= bound
        return names

    @property
    def is_keyword_arguments(self) -> bool:
        """Whether it only passes more of those to a call, where their order is of no account."""
        first = self.new.enclosing(self.code_lines[0]) if self.code_lines else []
        text = encode("f(\n" + "".join(self.edit.lines) + ")")
        match source.parse(text).body:
            case [ast.Expr(ast.Call(args=[]))] if first:
                return isinstance(first[-1][0], ast.Call)
        return False


def _repeat_each_other(mine: Replacement, theirs: Replacement) -> bool:
    ours, others = ({line.strip() for line in edit.lines} for edit in (mine, theirs))
    return any(len(line) >= _TELLING and not line.startswith("@") for line in ours & others)


def can_join_as_text(mine: Replacement, theirs: Replacement, *, is_prose: bool) -> bool:
    """No static step reads such a file. So in code, each side may only reword its own lines."""
    reworded = all(len(edit.lines) == len(edit.old_range) for edit in (mine, theirs))
    return (reworded or is_prose) and not _repeat_each_other(mine, theirs)


def can_join(mine: Change, theirs: Change) -> bool:
    own, others = mine.definitions, theirs.definitions
    if mine.edit.is_insertion and theirs.edit.is_insertion:
        if own is not None and others is not None:
            return not own & others and not _repeat_each_other(mine.edit, theirs.edit)
        # Nothing says which of two additions comes first, and for statements that matters.
        if not (mine.is_keyword_arguments and theirs.is_keyword_arguments):
            return False
    if _repeat_each_other(mine.edit, theirs.edit):
        return False
    # Whole new definitions depend on no line beside them. The static step sees to their names.
    if any(one.edit.is_insertion and one.definitions for one in (mine, theirs)):
        return not (own or set()) & (others or set())
    jumps = theirs.old.jumps_on(theirs.edit.old_range), theirs.new.jumps_on(theirs.edit.new_range)
    return not (
        jumps[0] != jumps[1] or mine.bound & theirs.mentioned or theirs.bound & mine.mentioned
    )


def keeps_its_place(change: Change, merged: Code, start: int) -> bool:
    """Say whether each of its lines still runs under the conditions that it was written for."""
    shift = start - change.edit.new_start
    return all(
        change.new.conditions(line) == merged.conditions(line + shift) for line in change.code_lines
    )
