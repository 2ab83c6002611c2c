"""The functions whose behaviour a change can alter."""

import ast
from collections.abc import Iterator

from vllm_series.pysource import equivalence, source
from vllm_series.pysource.source import Function

# Stands for a module's own code, which runs when it is imported.
MODULE = "<module>"


def by_name(module: ast.Module) -> dict[str, Function]:
    """Return the functions and methods, as in `Class.method`. Of overloads, the last counts."""
    found = sorted(source.functions(module), key=lambda pair: pair[1].lineno)
    return {f"{owner}.{node.name}".lstrip("."): node for owner, node in found}


def _other_statements(
    node: ast.Module | ast.ClassDef, owner: str = ""
) -> Iterator[tuple[str, str, set[str]]]:
    """Yield the class, the code and the assigned names of what is outside any function."""
    for child in node.body:
        if isinstance(child, ast.ClassDef):
            header = [*child.bases, *child.keywords, *child.decorator_list]
            yield child.name, "".join(map(ast.dump, header)), set()
            yield from _other_statements(child, child.name)
        elif not isinstance(child, Function) and (code := equivalence.code_of(child)):
            names = (n for n in ast.walk(child) if isinstance(n, ast.Name))
            yield owner, code, {name.id for name in names if isinstance(name.ctx, ast.Store)}


def _words(function: Function) -> set[str]:
    return {getattr(node, "id", None) or getattr(node, "attr", "") for node in ast.walk(function)}


def changed(old: bytes | None, new: bytes | None) -> set[str]:
    """Return the functions of `new` that differ, apart from their comments and docstrings.

    If none does, return those that use a changed variable, or whose class has lost a method.
    Failing that too, a change outside the functions gives `MODULE`.
    """
    before, after = source.parse(old), source.parse(new)
    was, now = by_name(before), by_name(after)
    old_lines, new_lines = (old or b"").splitlines(), (new or b"").splitlines()

    def text(lines: list[bytes], node: Function) -> list[bytes]:
        first = min(part.lineno for part in (node, *node.decorator_list))
        return lines[first - 1 : node.end_lineno]

    def differs(name: str) -> bool:
        if name not in was:
            return True
        same_text = text(old_lines, was[name]) == text(new_lines, now[name])
        return not same_text and equivalence.code_of(was[name]) != equivalence.code_of(now[name])

    if found := set(filter(differs, now)):
        return found
    sides = [list(_other_statements(module)) for module in (before, after)]
    moved = [one for a, b in (sides, sides[::-1]) for one in a if one not in b]
    gone = was.keys() - now.keys()
    variables = {name for _, _, names in moved for name in names}
    owners = {name.rpartition(".")[0] for name in gone} - {""}
    found = {
        n for n, node in now.items() if n.rpartition(".")[0] in owners or variables & _words(node)
    }
    return found or ({MODULE} if new is not None and (moved or gone) else set())
