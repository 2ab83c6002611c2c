"""A module's imports as a set of names, which two sides can change without a conflict."""

import ast
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from vllm_series.rebase.merging.python import Code, span

_Statement = ast.Import | ast.ImportFrom
_WIDTH = 88


@dataclass(frozen=True, order=True)
class ImportedName:
    # The condition of the `if` that it is under, as in TYPE_CHECKING, or "".
    condition: str
    # "" for a plain `import name`.
    module: str
    name: str
    alias: str

    @property
    def bound(self) -> str:
        return self.alias or self.name

    @property
    def order(self) -> tuple[bool, str]:
        return bool(self.module), (self.module or self.name).lower()

    @property
    def section(self) -> str:
        """Python's own modules, vLLM's and all others each have a paragraph."""
        package = (self.module or self.name).partition(".")[0]
        if package in sys.stdlib_module_names:
            return "python"
        return package if package in ("", "vllm") else "other"


def _statements(code: Code) -> Iterator[tuple[_Statement, list[ImportedName]]]:
    for top in code.module.body:
        condition, body = (
            (ast.unparse(top.test), top.body) if isinstance(top, ast.If) else ("", [top])
        )
        for node in body:
            if isinstance(node, _Statement):
                is_from = isinstance(node, ast.ImportFrom)
                module = ast.unparse(node).split()[1] if is_from else ""
                yield (
                    node,
                    [ImportedName(condition, module, a.name, a.asname or "") for a in node.names],
                )


def of(code: Code) -> set[ImportedName]:
    return {one for _, names in _statements(code) for one in names}


def are_all(code: Code, lines: Collection[int]) -> bool:
    """Say whether these lines hold only imports. One with a comment would lose it in a merge."""
    theirs = {n for node, _ in _statements(code) for n in span(node)}
    return all(
        (n in theirs and "#" not in code.lines[n]) or not code.lines[n].strip() for n in lines
    )


def changed(
    code: Code, added: Collection[ImportedName], removed: Collection[ImportedName]
) -> Code | None:
    """Return None if a name would get two meanings, or if there is no clear place for one."""
    result: Code | None = code
    for one in sorted(removed):
        result = result and _without(result, one)
    for one in sorted(added):
        result = result and _with(result, one)
    return result


def _without(code: Code, one: ImportedName) -> Code | None:
    for node, names in _statements(code):
        if one in names:
            return _rewritten(code, node, [name for name in names if name != one])
    return code


def _assigned(code: Code) -> set[str]:
    names = (node for node in ast.walk(code.module) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store) and not name.col_offset}


def _with(code: Code, one: ImportedName) -> Code | None:
    present = of(code)
    if one in present:
        return code
    if one.name == "*" or any(other.bound == one.bound for other in present):
        return None
    if one.bound in {getattr(node, "name", "") for node in code.module.body} | _assigned(code):
        return None
    near = [
        (node, names) for node, names in _statements(code) if names[0].condition == one.condition
    ]
    for node, names in near:
        if one.module and names[0].module == one.module and not (one.alias or names[0].alias):
            return _rewritten(code, node, sorted([*names, one], key=_within_statement))
    if not near:
        return None
    section = [pair for pair in near if pair[1][0].section == one.section] or near
    before = [node for node, names in section if names[0].order <= one.order]
    at = span(before[-1]).stop if before else span(section[0][0]).start
    return code.with_part(range(at, at), _written([one], section[0][0].col_offset))


def _within_statement(one: ImportedName) -> tuple[bool, bool, str]:
    """Constants come first, then classes, then the rest, as isort has them."""
    return not one.name.isupper(), not one.name[0].isupper(), one.name.lower()


def _rewritten(code: Code, node: _Statement, names: list[ImportedName]) -> Code | None:
    old = code.part(span(node))
    if "#" in old or ";" in old:
        return None
    text = _written(names, node.col_offset, spread=len(span(node)) > 1) if names else ""
    return code.with_part(span(node), text)


def _written(names: list[ImportedName], column: int, *, spread: bool = False) -> str:
    indent = " " * column
    items = [f"{one.name} as {one.alias}" if one.alias else one.name for one in names]
    start = f"{indent}from {names[0].module} import" if names[0].module else f"{indent}import"
    line = f"{start} {', '.join(items)}"
    if not names[0].module or (len(line) <= _WIDTH and not spread):
        return f"{line}\n"
    return "".join([f"{start} (\n", *(f"{indent}    {item},\n" for item in items), f"{indent})\n"])
