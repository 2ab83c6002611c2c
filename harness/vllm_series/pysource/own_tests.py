"""Finding a change's own tests: those that it adds or changes, and those that use what it changes.

A test also belongs to a change that touches its table of cases, a fixture, a helper or a data file.
That is found by following names through the modules under tests/, without running any of them.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import PurePosixPath

from vllm_series.pysource.source import parse_strictly
from vllm_series.system import console
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import Git, decode

# A helper that more modules than this use is part of the test framework, not of one patch.
MOST_MODULES = 50

# Stands for code that affects every test of its module, such as an autouse fixture.
_EVERYTHING = "*"
_ALL_MODULES = "tests/*.py"
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass
class _Module:
    """What a module defines at its top level or in a test class, as `name` or `Class::name`."""

    code: dict[str, str] = field(default_factory=dict)
    uses: dict[str, set[str]] = field(default_factory=dict)
    tests: list[str] = field(default_factory=list)
    # For each name that it imports: the last part of the module's name, and the name there.
    imports: dict[str, tuple[str, str]] = field(default_factory=dict)

    def add(self, name: str, node: ast.AST, also: Sequence[str] = ()) -> None:
        self.code[name] = self.code.get(name, "") + ast.dump(node)
        self.uses.setdefault(name, set()).update(_names_used(node), also)


def _names_used(node: ast.AST) -> set[str]:
    """Return the names, fixtures and short texts that `node` refers to, less its own variables."""
    used: set[str] = set()
    local: set[str] = set()
    for child in ast.walk(node):
        if isinstance(child, ast.Name):
            (used if isinstance(child.ctx, ast.Load) else local).add(child.id)
        elif isinstance(child, ast.arg):
            used.add(child.arg)
        elif isinstance(child, ast.Attribute) and isinstance(child.value, ast.Name):
            used.add(f"{child.value.id}.{child.attr}")
        elif isinstance(child, ast.Constant) and isinstance(child.value, str):
            used.add(child.value.rpartition("/")[2])  # A fixture by name, or a data file.
    return used - local if isinstance(node, _FUNCTIONS) else used


def _is_test(node: ast.stmt) -> bool:
    if isinstance(node, ast.ClassDef):
        return node.name.startswith("Test") or "TestCase" in "".join(map(ast.dump, node.bases))
    return isinstance(node, _FUNCTIONS) and node.name[:4] == "test" and not _fixture_options(node)


def _fixture_options(node: ast.FunctionDef | ast.AsyncFunctionDef) -> str:
    return " ".join(text for text in map(ast.unparse, node.decorator_list) if "fixture" in text)


def _add_class(module: _Module, node: ast.ClassDef, name: str, outer: Sequence[str]) -> None:
    """A test class's tests each depend on all the rest of the class."""
    for part in (*node.decorator_list, *node.bases, *node.body):
        if not (isinstance(part, ast.stmt) and (_is_test(part) or _is_docstring(part))):
            module.add(name, part, outer)
    for member in filter(_is_test, node.body):
        _add_test(module, member, f"{name}::", [name, *outer])


def _add_test(module: _Module, node: ast.stmt, prefix: str, outer: Sequence[str]) -> None:
    assert isinstance(node, (*_FUNCTIONS, ast.ClassDef))
    if isinstance(node, ast.ClassDef):
        _add_class(module, node, prefix + node.name, outer)
    else:
        module.add(prefix + node.name, node, [_EVERYTHING, *outer])
        module.tests.append(prefix + node.name)


def _is_docstring(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _defined_by(node: ast.stmt) -> set[str]:
    if isinstance(node, _FUNCTIONS):
        options = _fixture_options(node)
        alias = re.findall(r"name='(\w+)'", options)
        everywhere = "autouse=True" in options or re.match(r"pytest_|setup_|teardown_", node.name)
        return {node.name, *alias, *([_EVERYTHING] if everywhere else [])}
    if isinstance(node, ast.ClassDef):
        return {node.name}
    walked = list(ast.walk(node))
    names = {n.id for n in walked if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    names |= {n.asname or n.name for n in walked if isinstance(n, ast.alias)}
    return {_EVERYTHING} if not names or "pytestmark" in names else names


@lru_cache(maxsize=256)  # Each helper that changed leads to the same few modules again.
def _parse(source: bytes) -> _Module:
    module = _Module()
    for node in parse_strictly(source).body:
        if _is_test(node):
            _add_test(module, node, "", [])
        elif isinstance(node, ast.Import | ast.ImportFrom):
            origin = getattr(node, "module", None) or ""
            for alias in node.names:
                name = alias.asname or alias.name
                module.code[name] = f"{origin} {alias.name}"
                module.imports[name] = (origin.rpartition(".")[2], alias.name.rpartition(".")[2])
        elif not _is_docstring(node):
            for name in _defined_by(node):
                module.add(name, node)
    return module


def _spread(module: _Module, changed: set[str]) -> set[str]:
    """Return `changed`, with every definition that uses one of them, directly or not."""
    while more := {name for name, uses in module.uses.items() if uses & changed} - changed:
        changed = changed | more
    return changed


def is_test_file(path: str) -> bool:
    return re.fullmatch(r"test_.*\.py|.*_test\.py", PurePosixPath(path).name) is not None


@dataclass(frozen=True)
class _Tree:
    repo: Git
    revision: str

    def module(self, path: str) -> _Module:
        try:
            return _parse(self.repo.read(self.revision, path) or b"")
        except SyntaxError as error:
            raise SeriesError(f"{path}, line {error.lineno}: {error.msg}") from None

    def mentioning(self, words: Sequence[str], pathspecs: Sequence[str]) -> list[str]:
        """Return those of the files that hold one of the words; "" matches them all."""
        if not (words and pathspecs):
            return []
        options = ["-F", *([] if "" in words else ["-w"]), *(x for w in words for x in ("-e", w))]
        command = ("grep", "-lz", *options, self.revision, "--", *pathspecs)
        listed = decode(self.repo.run(*command, check=False).stdout).split("\0")
        return [name.removeprefix(f"{self.revision}:") for name in listed if name]


def _exactly(paths: Sequence[str]) -> list[str]:
    return [f":(literal){path}" for path in paths]


def _importers(tree: _Tree, name: str, package: PurePosixPath) -> list[str]:
    """Return the modules that can import `name` from `package`: those in it, or that name it."""
    named = tree.mentioning([name], [_ALL_MODULES])
    ways = [f"{package.name}.{name}", f"{package.name} import"]
    outside = tree.mentioning(ways, _exactly(named))
    return [module for module in named if module.startswith(f"{package}/") or module in outside]


def _users(tree: _Tree, path: str, names: set[str]) -> Iterator[tuple[str, set[str]]]:
    """Yield each other module that can see the changed `names` of `path`, with its own names."""
    file = PurePosixPath(path)
    is_conftest = file.name == "conftest.py"
    words = [file.name] if file.suffix != ".py" else sorted(names - {_EVERYTHING})
    words = [""] if is_conftest and _EVERYTHING in names else [w for w in words if "::" not in w]
    among = [f"{file.parent}/*.py" if is_conftest else _ALL_MODULES]
    if words and file.suffix == ".py" and not is_conftest:
        stem = file.parent.name if file.stem == "__init__" else file.stem
        among = _exactly(_importers(tree, stem, file.parents[file.stem == "__init__"]))
    others = [other for other in tree.mentioning(words, among) if other != path]
    if len(others) > MOST_MODULES:
        console.warn(f"{len(others)} modules use what changed in {path}; their tests are not run")
        return
    for other in others:
        if file.suffix != ".py":
            yield other, {file.name}
        elif is_conftest:
            yield other, names
        else:
            imports = tree.module(other).imports.items()
            seen = {ours for ours, (origin, name) in imports if origin == stem and name in names}
            seen |= {f"{ours}.{n}" for ours, (_, name) in imports if name == stem for n in names}
            yield other, seen


def own_tests(repo: Git, old: str, new: str) -> list[str]:
    """Return the ids of the tests that belong to the change. Layout and comments are no change."""
    before = _Tree(repo, old)
    after = _Tree(repo, new)
    module_at = cache(after.module)
    pending: list[tuple[str, set[str]]] = []
    for path in repo.changed(old, new):
        if path.startswith("tests/") and path.endswith(".py"):
            was = before.module(path).code
            now = module_at(path).code
            pending.append((path, {name for name in was | now if was.get(name) != now.get(name)}))
        elif path.startswith("tests/"):
            pending += _users(after, path, set())
    affected: dict[str, set[str]] = {}
    while pending:
        path, names = pending.pop(0)
        module = module_at(path)
        known = affected.setdefault(path, set())
        if more := _spread(module, names | known) - known:
            known |= more
            offered = (more & {*module.code, *module.imports}) - set(module.tests)
            pending += _users(after, path, offered)
    return [
        f"{path}::{test}"
        for path in sorted(filter(is_test_file, affected))
        for test in dict.fromkeys(module_at(path).tests)
        if test in affected[path]
    ]
