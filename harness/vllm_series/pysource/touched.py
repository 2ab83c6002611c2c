"""Which definitions a change touches, and which others use them."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from vllm_series.pysource import equivalence, source
from vllm_series.pysource.package import Sources
from vllm_series.system.git import Git

# A name that more files than this have is too common to say who calls whom.
_MOST_CALLING_FILES = 25
_CONSTRUCTORS = ("__init__", "__post_init__", "__new__", "__call__")


@dataclass(frozen=True, order=True)
class Symbol:
    """A function, a field or a variable. With no name, it is a file or a class as a whole."""

    path: str
    owner: str = ""
    name: str = ""

    def __str__(self) -> str:
        return ".".join(filter(None, [self.owner, self.name])) or self.path

    @property
    def called_as(self) -> str:
        """The word by which other code refers to it."""
        return self.owner if self.name in ("", *_CONSTRUCTORS) else self.name


def _symbols(path: str, node: ast.AST, owner: str = "") -> Iterator[tuple[Symbol, ast.stmt]]:
    for child in ast.iter_child_nodes(node):
        match child:
            case ast.ClassDef():
                yield from _symbols(path, child, child.name)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                yield Symbol(path, owner, child.name), child
            case ast.Assign([ast.Name(name), *_]) | ast.AnnAssign(ast.Name(name)):
                yield Symbol(path, owner, name), child
            case ast.If() | ast.Try():
                yield from _symbols(path, child, owner)


def _first_line(node: ast.stmt) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def by_change(repo: Git, old: str, new: str) -> list[Symbol]:
    """Return what the change touches in the package, less what it adds: no old test knows that."""
    found: list[Symbol] = []
    for path in repo.changed(old, new, "--diff-filter=a"):
        if not path.startswith(f"{source.PACKAGE}/") or equivalence.is_documentation(path):
            continue
        sides = [list(_symbols(path, source.parse(repo.read(at, path)))) for at in (old, new)]
        known = {symbol for symbol, _ in sides[0]}
        owners = {symbol.owner for symbol in known}
        touched = set()
        for side, lines in zip(sides, source.changed_lines(repo, old, new, path), strict=True):
            for symbol, node in side:
                if lines & set(range(_first_line(node), (node.end_lineno or 0) + 1)):
                    touched.add(symbol if symbol in known else Symbol(path, symbol.owner))
        # A class that only gains a member counts as a whole, and so does a file.
        named = {symbol.owner for symbol in touched if symbol.name}
        kept = [s for s in touched if s.name or (s.owner and s.owner in owners - named)]
        found += sorted(kept) or [Symbol(path)]
    return found


class Callers:
    def __init__(self, package: Sources) -> None:
        self._package = package
        self._users: dict[str, dict[str, set[Symbol]]] = {}

    def _users_in(self, path: str) -> dict[str, set[Symbol]]:
        if path not in self._users:
            users = self._users[path] = defaultdict(set)
            text = self._package.texts[path]
            lines = text.splitlines()
            for symbol, node in _symbols(path, source.parse_once(text)):
                for word in source.names(b"\n".join(lines[node.lineno - 1 : node.end_lineno])):
                    users[word].add(symbol)
        return self._users[path]

    def of(self, symbol: Symbol) -> set[Symbol]:
        """Return the definitions that seem to use `symbol`. Only names are compared."""
        if not symbol.called_as or symbol.path not in self._package.texts:
            return set()
        paths = self._package.with_name(symbol.called_as)
        if len(paths) > _MOST_CALLING_FILES:
            paths &= self._package.with_name(symbol.owner or source.stem(symbol.path))
            paths.add(symbol.path)
        if len(paths) > _MOST_CALLING_FILES or symbol.called_as.startswith("_"):
            paths = {symbol.path}
        users = (self._users_in(path).get(symbol.called_as, ()) for path in paths)
        return {user for found in users for user in found} - {symbol}
