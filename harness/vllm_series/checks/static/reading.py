"""One state of a tree: which of ty's diagnostics are real there, and what ty cannot see.

ty goes by declared types, and vLLM often does more than it declares. Each test here sets aside one
way in which working code looks broken:

- a use inside a `try` that catches that error, or in a function that asks `hasattr` for it;
- a name in a quoted annotation of a function with no decorator, which Python never reads;
- an attribute that a subclass or a mixin's other base defines, or that other code sets;
- a module that the build makes, and anything in a third-party library;
- under tests/, anything but syntax, names and imports, since tests use mocks.
"""

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from vllm_series.checks.static import cycles, definitions, doubles, ty
from vllm_series.checks.static.definitions import Definition
from vllm_series.checks.static.ty import Diagnostic, Rule
from vllm_series.engine.report.results import Case, Status
from vllm_series.pysource import source
from vllm_series.pysource.package import Sources
from vllm_series.system.git import Git

_IMPORTS = (Rule.MODULE, Rule.IMPORTED_NAME)
_ATTRIBUTES = (Rule.ATTRIBUTE, Rule.ATTRIBUTE_OF_SOME)
# Outside the package, code passes wrong arguments on purpose, and uses mocks.
_EVERYWHERE = (Rule.SYNTAX, Rule.NAME, *_IMPORTS)
# For each rule, the exception that shows that the author expects the thing to be missing.
_EXPECTED = {
    Rule.NAME: {"NameError"},
    **{rule: {"ImportError", "ModuleNotFoundError"} for rule in _IMPORTS},
    **{rule: {"AttributeError"} for rule in _ATTRIBUTES},
}
_BUILD_FILES = ("setup.py", "CMakeLists.txt", "cmake", ".gitignore")


@dataclass(frozen=True)
class Flaw:
    path: str
    rule: Rule
    # The name that is missing, or else the whole message.
    name: str
    line: int = field(compare=False)
    message: str = field(compare=False)

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.message}"

    def as_case(self, patch: int = 0) -> Case:
        return Case(f"{self.path}:{self.line}", Status.FAILED, detail=self.message, patch=patch)


def _around(module: ast.Module, line: int) -> list[ast.AST]:
    """Return the nodes that take up part of a line, outermost first."""
    found = []
    pending: list[ast.AST] = [module]
    while pending:
        found.append(node := pending.pop(0))
        pending += (
            child
            for child in ast.iter_child_nodes(node)
            if getattr(child, "lineno", line) <= line <= getattr(child, "end_lineno", line)
        )
    return found


def _is_guarded(nodes: Sequence[ast.AST], rule: Rule, name: str, line: int) -> bool:
    """Whether the code around a line catches the error, or first asks if the name is there."""
    for node in nodes:
        caught: list[ast.expr | None] = []
        if isinstance(node, ast.Try) and line < min((h.lineno for h in node.handlers), default=0):
            caught += [handler.type for handler in node.handlers]
        elif isinstance(node, ast.With):
            caught += [item.context_expr for item in node.items]
        named = set(re.findall(r"\w+", " ".join(map(ast.unparse, filter(None, caught)))))
        if named & _EXPECTED.get(rule, set()):
            return True
        if rule in _ATTRIBUTES and isinstance(node, source.Function):
            return bool(re.search(rf"(has|get)attr\([^\n]*'{re.escape(name)}'", ast.unparse(node)))
    return False


def _is_never_read(nodes: Sequence[ast.AST], name: str) -> bool:
    """Whether a line has the name only in quotes, in a function's signature.

    Python does not evaluate that. A decorator may, as those of the server's routes do.
    """
    function = next((n for n in reversed(nodes) if isinstance(n, source.Function)), None)
    if not function or function.decorator_list:
        return False
    if any(isinstance(node, ast.Name) and node.id == name for node in nodes):
        return False
    hints = [function.returns, *(n.annotation for n in nodes if isinstance(n, ast.arg))]
    return any(hint in nodes and name in ast.unparse(hint) for hint in filter(None, hints))


class TreeAnalysis:
    def __init__(self, tree: Git, python: str) -> None:
        """Read the scratch `tree` as it stands. It must stay so while this is used."""
        self._tree = tree
        self._python = python
        self._checked: set[str] = set()
        self._diagnostics: list[Diagnostic] = []

    @cached_property
    def package(self) -> Sources:
        return Sources.under(self._tree, source.PACKAGE)

    def _is_defined(self, name: str, classes: set[str] | None = None) -> bool:
        """Whether one of `classes` defines `name`. With None, any class or module counts."""
        paths = set(self.package.mentioning(name, r"(def|class|as) {}\b|\b{}\s*[:=,]"))
        if classes is not None:
            paths &= self.package.defining(classes)
        return any(
            one.name == name and (classes is None or one.owner in classes)
            for path in sorted(paths, key=lambda path: len(self.package.texts[path]))
            for one in definitions.of(self.package.texts[path])
        )

    def _is_set_from_outside(self, name: str) -> bool:
        by_dot = r"(?<!\bself)\.{}\s*=[^=]"
        by_text = r"(setattr\w*|register_\w+)\(\s*([\w.]+,\s*)?['\"]{}['\"]"
        return bool(self.package.mentioning(name, f"{by_dot}|{by_text}"))

    def _lacks_attribute(self, found: Diagnostic, name: str, nodes: Sequence[ast.AST]) -> bool:
        named = [node for node in nodes if isinstance(node, ast.Attribute) and node.attr == name]
        if not any(isinstance(node.ctx, ast.Load) for node in named):
            return False
        return self._no_owner_has(found, name) and not self._is_set_from_outside(name)

    def _no_owner_has(self, found: Diagnostic, name: str) -> bool:
        owners = found.quoted & self.package.bases.keys()
        if found.rule is Rule.ATTRIBUTE_OF_SOME:
            return bool(owners) and not self._is_defined(name)
        if not owners:  # A module, or a type of Python's own, which may be wrongly declared.
            is_ours = source.PACKAGE in found.quoted
            return is_ours and not self._is_built(name)
        # An object may be of a subclass, and a mixin relies on the other bases of its subclasses.
        return not self._is_defined(name, self.package.ancestors(self.package.descendants(owners)))

    def _is_built(self, name: str) -> bool:
        """Whether the build makes or downloads a module of this name, which no tree holds."""
        query = ("grep", "-qE", f"vllm[./]([[:alnum:]_]+[./])*{name}\\b", "HEAD", "--")
        return self._tree.succeeds(*query, *_BUILD_FILES)

    def _lacks_import(self, path: str, rule: Rule, name: str, nodes: Sequence[ast.AST]) -> bool:
        statement = next((n for n in nodes if isinstance(n, ast.ImportFrom)), None)
        parts = name.split(".")
        if statement:
            start = path.split("/")[: -statement.level] if statement.level else []
            parts = [*start, *filter(None, (statement.module or "").split("."))]
            if rule is Rule.IMPORTED_NAME:
                parts.append(name)
        if parts[:1] != [source.PACKAGE]:
            return False
        there = (Path(self._tree.path, *parts[:end]) for end in range(2, len(parts) + 1))
        absent = next((p for p in there if not (p.is_dir() or p.with_suffix(".py").exists())), None)
        return not (absent and self._is_built(absent.name))

    def _is_unused_fallback(self, found: Diagnostic, nodes: Sequence[ast.AST]) -> bool:
        """Whether an import is tried only if others fail, of which none does."""
        for node in nodes:
            if isinstance(node, ast.Try) and any(handler in nodes for handler in node.handlers):
                tried = range(node.lineno, node.handlers[0].lineno)
                own = (one for one in self._diagnostics if one.path == found.path)
                only_imports = all(
                    isinstance(one, ast.Import | ast.ImportFrom) for one in node.body
                )
                return only_imports and not any(one.start[0] in tried for one in own)
        return False

    def import_cycles(self, paths: Collection[str]) -> list[Flaw]:
        """Return a flaw for each cycle that stops one of these modules from being imported."""
        found: dict[str, Flaw] = {}
        for path in sorted(self.package.texts.keys() & set(paths)):
            if cycle := cycles.failure(self.package.texts, path):
                found.setdefault(
                    cycle.message,
                    Flaw(path, Rule.IMPORTED_NAME, cycle.name, cycle.line, cycle.message),
                )
        return list(found.values())

    def doubles(self, paths: Collection[str]) -> list[Flaw]:
        return [
            Flaw(path, Rule.NAME, name, line, message)
            for path in sorted(self.package.texts.keys() & set(paths))
            for name, line, message in doubles.of(self.package.module(path))
        ]

    def lazy_attributes(self, paths: Collection[str]) -> Iterator[Flaw]:
        """Yield each read of a name that a module with `__getattr__`, such as envs, never mentions.

        ty takes such a module to have every attribute.
        """
        for path in sorted(self.package.texts.keys() & set(paths)):
            module = self.package.module(path)
            nodes = list(ast.walk(module))
            lazy = {}
            for node in nodes:
                if isinstance(node, ast.Import | ast.ImportFrom):
                    for alias in node.names:
                        parts = (getattr(node, "module", None), alias.name)
                        file = ".".join(filter(None, parts)).replace(".", "/") + ".py"
                        if b"\ndef __getattr__(" in (text := self.package.texts.get(file, b"")):
                            lazy[alias.asname or alias.name] = source.names(text)
            for node in nodes if lazy else ():
                match node:
                    case ast.Attribute(ast.Name(owner), name, ast.Load()) if owner in lazy:
                        if name in lazy[owner] or name.startswith("__"):
                            continue
                        line = node.lineno
                        if not _is_guarded(_around(module, line), Rule.ATTRIBUTE, name, line):
                            yield Flaw(
                                path, Rule.ATTRIBUTE, name, line, f"`{owner}` has no `{name}`"
                            )

    def _flaw(self, found: Diagnostic, files: Sources) -> Flaw | None:
        if found.rule not in _EVERYWHERE and not source.in_package(found.path):
            return None
        line = found.end[0] if found.rule in _ATTRIBUTES else found.start[0]
        name = found.message
        if found.rule in _EXPECTED:
            text = files.texts[found.path].splitlines()[found.end[0] - 1]
            before = text.decode("utf-8-sig", errors="replace")[: found.end[1] - 1]
            pattern = r"[\w.]*$" if found.rule is Rule.MODULE else r"\w*$"
            name = re.findall(pattern, before)[0]
        nodes = _around(files.module(found.path), line)
        if _is_guarded(nodes, found.rule, name, line):
            return None
        if found.rule in _IMPORTS and self._is_unused_fallback(found, nodes):
            return None
        if found.rule is Rule.NAME and _is_never_read(nodes, name):
            return None
        if found.rule in _IMPORTS and not self._lacks_import(found.path, found.rule, name, nodes):
            return None
        if found.rule in _ATTRIBUTES and not self._lacks_attribute(found, name, nodes):
            return None
        if found.rule not in _EXPECTED and "object" in found.quoted:
            return None  # A mixin passes its arguments on to a class that it does not know.
        rule = Rule.ATTRIBUTE if found.rule in _ATTRIBUTES else found.rule
        return Flaw(found.path, rule, name, line, found.message)

    def diagnostics(self, paths: Collection[str]) -> list[Diagnostic]:
        """ty checks each file only once."""
        folder = self._tree.path
        new = [path for path in sorted(set(paths) - self._checked) if (folder / path).is_file()]
        self._diagnostics += ty.check(folder, new, self._python)
        self._checked.update(new)
        others = self._checked.difference(paths)
        return [found for found in self._diagnostics if found.path not in others]

    def flaws(self, diagnostics: Sequence[Diagnostic]) -> list[Flaw]:
        files = Sources.read(self._tree.path, {found.path for found in diagnostics})
        return [flaw for found in diagnostics if (flaw := self._flaw(found, files))]

    def uses_of(self, gone: Definition) -> Iterator[Flaw]:
        """Yield the reads of an attribute that nothing defines any more, whatever ty knows.

        A library may have an attribute of the same name. So the object must be `self`, or be named
        after the class that had the attribute, as `model_config` is after `ModelConfig`.
        """
        name = gone.name
        if not gone.owner or self._is_defined(name) or self._is_set_from_outside(name):
            return
        for path in self.package.mentioning(name, r"\.{}\b"):
            module = self.package.module(path)
            for node in ast.walk(module):
                if not (isinstance(node, ast.Attribute) and node.attr == name):
                    continue
                line = node.end_lineno or node.lineno
                nodes = _around(module, line)
                if self._may_be(node.value, gone.owner, nodes) and not _is_guarded(
                    nodes, Rule.ATTRIBUTE, name, line
                ):
                    message = f"`{gone.owner}.{name}` is gone, and nothing else defines `{name}`"
                    yield Flaw(path, Rule.ATTRIBUTE, name, line, message)

    def _may_be(self, value: ast.expr, owner: str, nodes: Sequence[ast.AST]) -> bool:
        match value:
            case ast.Name("self"):
                own = {node.name for node in nodes if isinstance(node, ast.ClassDef)}
                return owner in self.package.ancestors(own)
            case ast.Name(called) | ast.Attribute(attr=called):
                words = source.words(called)
                return bool(words) and all(
                    any(whole.startswith(word) for whole in source.words(owner)) for word in words
                )
        return False
