"""The fields of requests and replies. A nested one is known by its path, not by its class."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from vllm_series.changes.change import Change, How, Kind
from vllm_series.changes.source import routes
from vllm_series.changes.source.setting import Setting
from vllm_series.changes.source.tree import Found, Tree, keyword, last_name
from vllm_series.system import console

_DEEPEST = 4
_BOUNDS = ("ge", "gt", "le", "lt", "min_length", "max_length")
_CONTAINERS = ("list", "List", "Sequence")
# Bases from other libraries that bring no field of their own.
_EMPTY_BASES = ("BaseModel", "Struct", "TypedDict", "Generic", "ABC", "")
_REPLY_CLASS = r"^class \w+(Response|ResponseVerbose|ResponseChunk|Event)\("


@dataclass(frozen=True)
class Shape:
    """The classes that a value may be of."""

    tree: Tree
    classes: Sequence[Found]
    # Whether it may also be of a type that cannot be read, and so have further fields.
    is_open: bool

    @classmethod
    def of(cls, tree: Tree, types: Sequence[Found], *, is_body: bool = False) -> "Shape":
        classes = []
        is_open = False
        pending = list(types)
        for _ in range(_DEEPEST):
            found = [one for each in pending for one in tree.alternatives(each.path, each.node)]
            pending = []
            for one in found:
                match one.node:
                    case ast.ClassDef():
                        classes.append(one)
                        is_open |= _has_foreign_base(tree, one)
                    case ast.Subscript(outer, inner) if last_name(outer) in _CONTAINERS:
                        pending.append(Found(one.path, inner))
                    case ast.Name("str" | "int" | "float" | "bool") | ast.Constant():
                        pass
                    case _:  # A handler's other arguments are the framework's own.
                        is_open |= not is_body
        return cls(tree, classes, is_open)

    @property
    def fields(self) -> dict[str, list[Found]]:
        found: dict[str, list[Found]] = {}
        for owner in self.classes:
            for name, member in self.tree.members(owner).items():
                is_field = "ClassVar" not in ast.unparse(_annotation(member).node)
                if is_field and not name.startswith("_") and name != "model_config":
                    found.setdefault(name, []).append(member)
        return found

    def within(self, members: Sequence[Found]) -> "Shape":
        return Shape.of(self.tree, list(map(_annotation, members)))

    def setting(self, members: Sequence[Found]) -> Setting:
        """A field that several classes of a union declare is only known to be there."""
        if len({id(member.node) for member in members}) > 1:
            return Setting()
        member = members[0]
        assert isinstance(member.node, ast.AnnAssign)
        bounds = {}
        for call in (node for node in ast.walk(member.node) if isinstance(node, ast.Call)):
            for name in _BOUNDS:
                if isinstance(
                    value := self.tree.value(member.path, keyword(call, name)), int | float
                ):
                    bounds[name] = value
        return Setting(
            self.tree.default_of(member),
            self.tree.choices(member.path, member.node.annotation),
            required=member.node.value is None and len(self.classes) == 1,
            bounds=bounds,
        )


def _annotation(member: Found) -> Found:
    assert isinstance(member.node, ast.AnnAssign)
    return Found(member.path, member.node.annotation)


def _has_foreign_base(tree: Tree, owner: Found) -> bool:
    for base in getattr(owner.node, "bases", ()):
        parent = tree.find(owner.path, last_name(base))
        if parent and parent.node is not owner.node:
            if _has_foreign_base(tree, parent):
                return True
        elif last_name(base) not in _EMPTY_BASES:
            return True
    return False


def _differences(
    old: Shape, new: Shape, path: str, *, is_request: bool
) -> Iterator[tuple[object, Change]]:
    """Yield each change with its declaration, which several paths may share."""
    before, after = old.fields, new.fields
    for name in dict.fromkeys([*before, *after]):
        here = f"{path}.{name}"
        declared = (before.get(name) or after[name])[0].node
        if name not in after:
            if not new.is_open:
                yield declared, Change(Kind.FIELD, here, How.REMOVED)
        elif name not in before:
            if not old.is_open:
                is_needed = is_request and new.setting(after[name]).required
                how, detail = (
                    (How.CHANGED, "it is new, and required") if is_needed else (How.ADDED, "")
                )
                yield declared, Change(Kind.FIELD, here, how, detail)
        else:
            was, now = old.setting(before[name]), new.setting(after[name])
            if is_request and (said := list(was.differences(now))):
                yield declared, Change(Kind.FIELD, here, How.CHANGED, "; ".join(said))
            inner = old.within(before[name]), new.within(after[name])
            if here.count(".") < _DEEPEST and all(shape.classes for shape in inner):
                yield from _differences(*inner, here, is_request=is_request)


def _replies(tree: Tree) -> dict[str, list[Found]]:
    found: dict[str, list[Found]] = {}
    paths = tree.grep(_REPLY_CLASS, "-l", within=routes.FOLDER)
    for path, module in tree.load(paths).items():
        for node in module.body:
            if isinstance(node, ast.ClassDef) and re.match(_REPLY_CLASS, f"class {node.name}("):
                found.setdefault(node.name, []).append(Found(path, node))
    return found


def _body_name(tree: Tree, types: Sequence[Found]) -> str:
    """Return the name of the type that a handler reads its body into."""
    names = (node.id for one in types for node in ast.walk(one.node) if isinstance(node, ast.Name))
    return next((n for n in names if any(tree.find(one.path, n) for one in types)), "")


def compare(
    old: Tree,
    new: Tree,
    old_routes: Mapping[str, list[Found]],
    new_routes: Mapping[str, list[Found]],
) -> list[Change]:
    sides = []
    for route in sorted(old_routes.keys() & new_routes.keys(), key=lambda r: ("/v1/" not in r, r)):
        shapes = [
            Shape.of(t, r[route], is_body=True) for t, r in ((old, old_routes), (new, new_routes))
        ]
        sides.append((_body_name(old, old_routes[route]), shapes, True))
    before, after = _replies(old), _replies(new)
    for name in sorted(before.keys() & after.keys()):
        sides.append((name, [Shape.of(old, before[name]), Shape.of(new, after[name])], False))
    grouped: dict[tuple[int, How, str], dict[str, Change]] = {}
    for name, (was, now), is_request in sides:
        if was.classes and now.classes:
            for declared, one in _differences(was, now, name, is_request=is_request):
                grouped.setdefault((id(declared), one.change, one.detail), {})[one.name] = one
    found: dict[tuple[Kind, str, How], Change] = {}
    for same in grouped.values():
        first, *others = sorted(same.values(), key=lambda one: one.name.count("."))
        if others:
            also = f"also in {console.some([one.name.partition('.')[0] for one in others], 3)}"
            first.detail = "; ".join(filter(None, (first.detail, also)))
        found.setdefault(first.key, first)
    return list(found.values())
