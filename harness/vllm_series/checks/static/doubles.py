"""Things that a file defines twice, where the second hides the first or is refused."""

import ast
from collections.abc import Iterator, Sequence

from vllm_series.pysource import source

# What is defined, its line, and a message.
Double = tuple[str, int, str]


def _repeated(named: Sequence[tuple[str, ast.stmt | ast.expr]], kind: str) -> Iterator[Double]:
    seen = set()
    for name, node in named:
        if name in seen:
            yield name, node.lineno, f"the {kind} `{name}` is defined twice"
        seen.add(name)


def _definitions(body: Sequence[ast.stmt]) -> list[tuple[str, ast.stmt | ast.expr]]:
    """A decorator can make a second definition right, as for a property's setter."""
    found: list[tuple[str, ast.stmt | ast.expr]] = []
    for node in body:
        if isinstance(node, source.Function | ast.ClassDef):
            decorators = " ".join(map(ast.unparse, node.decorator_list))
            extends = "overload" in decorators or f"{node.name}." in decorators
            if node.name != "_" and not extends:
                found.append((node.name, node))
        elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            found.append((node.target.id, node))
    return found


def _flags(body: Sequence[ast.stmt]) -> Iterator[Double]:
    """The groups of one function are taken to belong to one parser."""
    by_parser: dict[str, list[tuple[str, ast.stmt | ast.expr]]] = {}
    for node in body:
        match node:
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(parser), "add_argument"), args)):
                flags = [str(arg.value) for arg in args if isinstance(arg, ast.Constant)]
                key = "parser" if parser.endswith("group") else parser
                by_parser.setdefault(key, []).extend((flag, node) for flag in flags)
            case ast.Assign([ast.Name(parser)]) if not parser.endswith("group"):
                yield from _repeated(by_parser.pop(parser, []), "flag")
    for named in by_parser.values():
        yield from _repeated(named, "flag")


def _enum_values(node: ast.ClassDef) -> Iterator[Double]:
    if any(ast.unparse(base).endswith("Enum") for base in node.bases):
        values = [one.value for one in node.body if isinstance(one, ast.Assign)]
        named = [(f"{node.name}({v.value!r})", v) for v in values if isinstance(v, ast.Constant)]
        yield from _repeated(named, "member")


def of(module: ast.Module) -> Iterator[Double]:
    for node in ast.walk(module):
        if isinstance(node, ast.Module | ast.ClassDef):
            yield from _repeated(_definitions(node.body), "name")
        if isinstance(node, ast.ClassDef):
            yield from _enum_values(node)
        elif isinstance(node, source.Function):
            yield from _flags(node.body)
        elif isinstance(node, ast.Dict):
            keys = [(repr(key.value), key) for key in node.keys if isinstance(key, ast.Constant)]
            yield from _repeated(keys, "key")
