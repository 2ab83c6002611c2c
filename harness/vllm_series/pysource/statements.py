"""The statements of a file that a change adds or alters."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass

from vllm_series.pysource import source

# A compiler reads such a function, and would trip over a statement of ours.
_COMPILED = re.compile(r"jit|compile|script")


@dataclass(frozen=True)
class Statement:
    first: int
    # Its own lines. For an `if` or a `def`, those are the lines before its block.
    lines: range
    in_function: bool


def _does_something(node: ast.stmt) -> bool:
    match node:
        case (
            ast.Expr(ast.Constant()) | ast.Global() | ast.Nonlocal() | ast.ImportFrom("__future__")
        ):
            return False
    return True


def is_never_traced(node: ast.AST) -> bool:
    if isinstance(node, source.Function):
        return any(_COMPILED.search(ast.unparse(one)) for one in node.decorator_list)
    return isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")


def of(node: ast.AST, *, in_function: bool = False) -> Iterator[Statement]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr) or is_never_traced(child):
            continue
        if isinstance(child, ast.stmt) and _does_something(child):
            inner = [part.lineno for part in getattr(child, "body", ())]
            inner += [case.pattern.lineno for case in getattr(child, "cases", ())]
            last = max(child.lineno, inner[0] - 1) if inner else child.end_lineno or child.lineno
            yield Statement(child.lineno, range(child.lineno, last + 1), in_function)
        yield from of(child, in_function=in_function or isinstance(child, source.Function))
