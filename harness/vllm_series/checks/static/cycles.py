"""Finding an import cycle that Python cannot get through, by following a module's imports in order.

Most cycles are harmless. One fails only if a module takes a name from another that has started to
load, and has not yet come to that name. Imports under an `if` or a `try` are not followed.
"""

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from vllm_series.pysource import source


@dataclass(frozen=True)
class Cycle:
    name: str
    # The line of the first module from which it is entered.
    line: int
    message: str


@dataclass(frozen=True)
class _Statement:
    line: int
    # For each import: the number of leading dots, the module, and the name that it takes, if any.
    imports: list[tuple[int, str, str]]
    binds: set[str]


def _binds(node: ast.AST) -> set[str]:
    if isinstance(node, source.Function | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.alias):
        return {node.asname or node.name.partition(".")[0]}
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Store) else set()
    return set().union(*map(_binds, ast.iter_child_nodes(node)))


@lru_cache(maxsize=8192)
def _statements(text: bytes) -> list[_Statement]:
    found = []
    for node in source.parse_once(text).body:
        imports = []
        if isinstance(node, ast.Import):
            imports = [(0, alias.name, "") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            imports = [(node.level, node.module or "", alias.name) for alias in node.names]
        found.append(_Statement(node.lineno, imports, _binds(node)))
    return found


class _Interpreter:
    def __init__(self, texts: Mapping[str, bytes]) -> None:
        self._texts = texts
        self._started: set[str] = set()
        # For each module that is still loading, the names that it has so far.
        self._loading: dict[str, set[str]] = {}

    def _path(self, parts: list[str]) -> str | None:
        stem = "/".join(parts)
        return next((p for p in (f"{stem}/__init__.py", f"{stem}.py") if p in self._texts), None)

    def load(self, parts: list[str]) -> Cycle | None:
        """Load a module, after the packages above it."""
        for end in range(1, len(parts) + 1):
            path = self._path(parts[:end])
            if path and path not in self._started and (cycle := self._run(path)):
                return cycle
        return None

    def _run(self, path: str) -> Cycle | None:
        self._started.add(path)
        names = self._loading[path] = set[str]()
        for statement in _statements(self._texts[path]):
            for dots, module, name in statement.imports:
                parts = [
                    *(path.split("/")[:-dots] if dots else ()),
                    *filter(None, module.split(".")),
                ]
                if cycle := self.load(parts) or self._take(path, parts, name):
                    return Cycle(cycle.name, statement.line, cycle.message)
            names |= statement.binds
        del self._loading[path]
        return None

    def _take(self, importer: str, parts: list[str], name: str) -> Cycle | None:
        if name and self._path([*parts, name]):
            return self.load([*parts, name])
        known = self._loading.get(self._path(parts) or "")
        if name in ("", "*") or known is None or known & {name, "*", "__getattr__"}:
            return None
        module = ".".join(parts)
        return Cycle(
            name,
            0,
            f"an import cycle: {importer} takes `{name}` from `{module}` before it is there",
        )


def failure(texts: Mapping[str, bytes], path: str) -> Cycle | None:
    """Return the cycle, if any, that makes a fresh Python fail to import the module at `path`."""
    return _Interpreter(texts).load(source.module_name(path).split("."))
