"""The Python files of one commit, with their names resolved as far as reading can."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from vllm_series.pysource import source
from vllm_series.system.git import Git, decode

# Stands for a value that only running the code would show.
UNKNOWN = object()
_MOST_HOPS = 8


@dataclass(frozen=True)
class Found:
    """A class, or the value that is assigned to a name, with the file that it is in."""

    path: str
    node: ast.AST


def last_name(node: ast.AST) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")


def keyword(call: ast.Call, name: str) -> ast.expr | None:
    return next((one.value for one in call.keywords if one.arg == name), None)


def _top_level(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for node in body:
        if isinstance(node, ast.If):
            yield from _top_level([*node.orelse, *node.body])
        elif isinstance(node, ast.Try):
            yield from _top_level(node.body)
        else:
            yield node


class Tree:
    def __init__(self, repo: Git, commit: str) -> None:
        self.repo = repo
        self.commit = commit
        self._modules: dict[str, ast.Module] = {}
        self._names: dict[str, dict[str, ast.AST | tuple[str, str]]] = {}

    @cached_property
    def paths(self) -> set[str]:
        listed = self.repo.names("ls-tree", "-r", "--name-only", self.commit, source.PACKAGE)
        return set(filter(source.in_package, listed))

    def grep(self, pattern: str, *options: str, within: str = source.PACKAGE) -> list[str]:
        """Search the Python files. Each line that comes back is without the commit's name."""
        query = ("grep", "--perl-regexp", *options, "-e", pattern, self.commit)
        found = self.repo.run(*query, "--", f"{within}/*.py", check=False).stdout
        return [line.removeprefix(f"{self.commit}:") for line in decode(found).splitlines()]

    def load(self, paths: list[str]) -> dict[str, ast.Module]:
        """Parse many files with one call of git."""
        new = [path for path in paths if path in self.paths and path not in self._modules]
        for path, text in self.repo.read_all(self.commit, new).items() if new else ():
            self._modules[path] = source.parse_once(text)
        return {path: self._modules.get(path) or ast.Module([], []) for path in paths}

    def module(self, path: str) -> ast.Module:
        return self.load([path])[path]

    def _bound_in(self, path: str) -> dict[str, ast.AST | tuple[str, str]]:
        """Return what each name of a file is: a node, or another file and a name there."""
        if path not in self._names:
            names: dict[str, ast.AST | tuple[str, str]] = {}
            for node in _top_level(self.module(path).body):
                match node:
                    case ast.ClassDef(name):
                        names[name] = node
                    case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                        ast.Name(name), _, ast.expr() as value
                    ):
                        names[name] = value
                    case ast.ImportFrom(module, aliases, level):
                        start = path.split("/")[:-level] if level else []
                        stem = "/".join([*start, *filter(None, (module or "").split("."))])
                        for file in {f"{stem}.py", f"{stem}/__init__.py"} & self.paths:
                            names |= {a.asname or a.name: (file, a.name) for a in aliases}
            self._names[path] = names
        return self._names[path]

    def find(self, path: str, name: str) -> Found | None:
        """Return what `name` means in a file, unless it comes from another library."""
        for _ in range(_MOST_HOPS):
            bound = self._bound_in(path).get(name)
            if not isinstance(bound, tuple):
                return Found(path, bound) if bound else None
            path, name = bound
        return None

    def members(self, owner: Found) -> dict[str, Found]:
        """Return the annotated attributes of a class, with those that it inherits."""
        found: dict[str, Found] = {}
        if isinstance(owner.node, ast.ClassDef):
            for base in reversed(owner.node.bases):
                parent = self.find(owner.path, last_name(base))
                if parent and parent.node is not owner.node:
                    found |= self.members(parent)
            for node in owner.node.body:
                if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
                    found[node.target.id] = Found(owner.path, node)
        return found

    def default_of(self, member: Found, hops: int = _MOST_HOPS) -> object:
        assert isinstance(member.node, ast.AnnAssign)
        return self.value(member.path, member.node.value, hops)

    def value(self, path: str, node: ast.AST | None, hops: int = _MOST_HOPS) -> object:
        """Return the value of a constant, of a name for one, or of a field's default."""
        match node if hops else None:
            case ast.Name(name) if found := self.find(path, name):
                return self.value(found.path, found.node, hops - 1)
            case ast.Attribute(ast.Name(owner), name) | ast.Call(
                ast.Name("get_field"), [ast.Name(owner), ast.Constant(str(name))]
            ):
                member = (found := self.find(path, owner)) and self.members(found).get(name)
                return self.default_of(member, hops - 1) if member else UNKNOWN
            case ast.Call(function, args) as call if last_name(function).lower() == "field":
                return self.value(path, keyword(call, "default") or next(iter(args), None), hops)
            case ast.expr() as expression:
                try:
                    return ast.literal_eval(expression)
                except (ValueError, TypeError):
                    return UNKNOWN
        return UNKNOWN

    def alternatives(self, path: str, node: ast.AST, hops: int = _MOST_HOPS) -> Iterator[Found]:
        """Yield the members of a union, through its aliases, `Optional` and `Annotated`."""
        inner: list[Found] | None = None
        match node if hops else None:
            case ast.BinOp(left, ast.BitOr(), right):
                inner = [Found(path, left), Found(path, right)]
            case ast.Subscript(outer, within):
                parts = within.elts if isinstance(within, ast.Tuple) else [within]
                if last_name(outer) in ("Union", "Optional"):
                    inner = [Found(path, part) for part in parts]
                elif last_name(outer) in ("Annotated", "SkipValidation", "InitVar"):
                    inner = [Found(path, parts[0])]
            case ast.Name(name) | ast.Constant(str(name)) if found := self.find(path, name):
                inner = [found]
        if inner is None:
            yield Found(path, node)
        for one in inner or ():
            yield from self.alternatives(one.path, one.node, hops - 1)

    def choices(self, path: str, annotation: ast.AST) -> frozenset[str] | None:
        """Return the values that a type allows, if it allows only those that it lists."""
        values = set()
        for one in self.alternatives(path, annotation):
            match one.node:
                case ast.Constant(None):
                    continue
                case ast.Subscript(outer, within) if last_name(outer) == "Literal":
                    for part in within.elts if isinstance(within, ast.Tuple) else [within]:
                        if not isinstance(part, ast.Constant):
                            return None
                        values.add(str(part.value))
                case _:
                    return None
        return frozenset(values) or None
