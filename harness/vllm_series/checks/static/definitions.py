"""What a file defines, and which of those things a change takes away from the rest of the tree."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

from vllm_series.pysource import source
from vllm_series.pysource.source import Function
from vllm_series.system.git import Git


@dataclass(frozen=True)
class Definition:
    # The name of its class, or "" at the top of a module.
    owner: str
    name: str


@dataclass(frozen=True)
class _Signature:
    """What callers rely on: the arguments that they may pass, and those that they must."""

    accepted: frozenset[str] = frozenset()
    required: frozenset[str] = frozenset()

    def suits_callers_of(self, old: "_Signature") -> bool:
        return old.accepted <= self.accepted and self.required <= old.required


def _signature(node: Function) -> _Signature:
    args = node.args
    in_order = [arg.arg for arg in (*args.posonlyargs, *args.args)]
    accepted = [f"{place} {name}" for place, name in enumerate(in_order)]
    accepted += [arg.arg for arg in (*args.kwonlyargs, args.vararg, args.kwarg) if arg]
    required = in_order[: len(in_order) - len(args.defaults)]
    required += [a.arg for a, v in zip(args.kwonlyargs, args.kw_defaults, strict=True) if not v]
    return _Signature(frozenset(accepted), frozenset(required))


def _class_signature(node: ast.ClassDef) -> _Signature:
    """A class is called with the arguments of its `__init__`, or else with its fields."""
    bases = frozenset(map(ast.unparse, node.bases))
    for member in node.body:
        if isinstance(member, Function) and member.name == "__init__":
            own = _signature(member)
            return _Signature(own.accepted | bases, own.required)
    fields = {ast.unparse(m.target): m.value for m in node.body if isinstance(m, ast.AnnAssign)}
    required = frozenset(name for name, default in fields.items() if not default)
    return _Signature(frozenset(fields) | bases, required)


def _attributes_set(node: ast.AST) -> Iterator[str]:
    """Yield each attribute that a method assigns to `self` or `cls`."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr) and not isinstance(getattr(child, "ctx", None), ast.Store):
            continue
        match child:
            case ast.Attribute(ast.Name("self" | "cls"), name):
                yield name
            case _:
                yield from _attributes_set(child)


def _within(node: ast.AST, owner: str) -> Iterator[tuple[Definition, _Signature]]:
    for child in ast.iter_child_nodes(node):
        match child:
            case ast.ClassDef():
                yield Definition(owner, child.name), _class_signature(child)
                yield from _within(child, child.name)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                yield Definition(owner, child.name), _signature(child)
                for name in _attributes_set(child):
                    yield Definition(owner, name), _Signature()
            case ast.Name(name, ast.Store()):
                yield Definition(owner, name), _Signature()
            case ast.alias():
                yield Definition(owner, child.asname or child.name), _Signature()
            case _:
                yield from _within(child, owner)


@lru_cache(maxsize=256)  # Most files are the same in each commit that is read.
def of(text: bytes | None) -> Mapping[Definition, _Signature]:
    return dict(_within(source.parse(text), ""))


def withdrawn(repo: Git, old: str, new: str, path: str) -> set[Definition]:
    """Return what `path` no longer defines, or defines so that an old call of it may not fit."""
    before, after = (of(repo.read(revision, path)) for revision in (old, new))
    return {
        definition
        for definition, signature in before.items()
        if definition not in after or not after[definition].suits_callers_of(signature)
        if definition.name != "__init__"  # Callers name the class.
    }


def introduced(repo: Git, old: str, new: str, path: str) -> set[str]:
    """Return the names that `path` has gained: of its definitions, and of their arguments."""
    before, after = (of(repo.read(revision, path)) for revision in (old, new))
    names = set() if before else {source.stem(path)}
    for definition, signature in after.items():
        if definition not in before:
            names.add(definition.name)
        else:
            added = signature.accepted - before[definition].accepted
            names.update(argument.rpartition(" ")[2] for argument in added)
    return names
