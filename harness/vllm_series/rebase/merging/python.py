"""What the lines of a Python text are to the program. Lines count from 0."""

import ast
import io
import tokenize
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

from vllm_series.pysource import source
from vllm_series.rebase.merging.edits import lines_of
from vllm_series.system.git import encode

_DEFINITION = source.Function | ast.ClassDef
_JUMP = ast.Return | ast.Raise | ast.Continue | ast.Break
_NO_CODE = (tokenize.NL, tokenize.COMMENT, tokenize.INDENT, tokenize.DEDENT)

# A function, by the name of its class, which is "" for none, and its own.
FunctionName = tuple[str, str]


def span(node: ast.AST) -> range:
    """Return a node's lines, with those of its decorators."""
    first = min(getattr(part, "lineno", 0) for part in (node, *getattr(node, "decorator_list", ())))
    return range(first - 1, getattr(node, "end_lineno", None) or -1)


@dataclass(frozen=True)
class Code:
    text: str

    @cached_property
    def lines(self) -> list[str]:
        return lines_of(self.text)

    @cached_property
    def module(self) -> ast.Module:
        return source.parse(encode(self.text))

    @property
    def parses(self) -> bool:
        return bool(self.module.body)

    @cached_property
    def _tokens(self) -> list[tokenize.TokenInfo]:
        return (
            list(tokenize.generate_tokens(io.StringIO(self.text).readline)) if self.parses else []
        )

    @cached_property
    def _dump(self) -> str:
        return ast.dump(self.module)

    @property
    def _comments(self) -> list[str]:
        comments = (token.string for token in self._tokens if token.type == tokenize.COMMENT)
        return " ".join(comments).replace("#", " ").split()

    def means_the_same(self, other: "Code") -> bool:
        """Say whether two texts differ only in their layout."""
        return self.parses and self._dump == other._dump and self._comments == other._comments

    @cached_property
    def _long_statements(self) -> list[range]:
        found = []
        first = None
        for token in self._tokens:
            if token.type == tokenize.NEWLINE and first is not None:
                found.append(range(first, token.start[0]))
                first = None
            elif first is None and token.type not in _NO_CODE:
                first = token.start[0] - 1
        return [lines for lines in found if len(lines) > 1]

    def widened(self, start: int, end: int) -> tuple[int, int]:
        """Move both ends outwards, until neither lies within a statement of several lines."""
        for lines in self._long_statements:
            start = lines.start if lines.start < start < lines.stop else start
            end = lines.stop if lines.start < end < lines.stop else end
        return start, end

    @cached_property
    def functions(self) -> dict[FunctionName, range]:
        """A name that is defined twice, as a property's is, is left out."""
        found = [((owner, f.name), span(f)) for owner, f in source.functions(self.module)]
        names = [name for name, _ in found]
        return {name: lines for name, lines in found if names.count(name) == 1}

    def part(self, lines: range) -> str:
        return "".join(self.lines[lines.start : lines.stop])

    def with_part(self, lines: range, text: str) -> "Code":
        return Code("".join([*self.lines[: lines.start], text, *self.lines[lines.stop :]]))

    def _nodes_on(self, lines: Collection[int]) -> Iterator[ast.AST]:
        return (n for n in ast.walk(self.module) if getattr(n, "lineno", 0) - 1 in lines)

    def bound_on(self, lines: Collection[int]) -> set[str]:
        """Return the names to which these lines give a value."""
        names = set()
        for node in self._nodes_on(lines):
            match node:
                case ast.Name(name, ast.Store()) | ast.Attribute(_, name, ast.Store()):
                    names.add(name)
                case ast.Subscript(ast.Name(name) | ast.Attribute(_, name), _, ast.Store()):
                    names.add(name)
                case ast.arg(name) | ast.keyword(str(name)):
                    names.add(name)
                case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                    names.add(node.name)
        return names - {"self", "cls"}

    def jumps_on(self, lines: Collection[int]) -> int:
        return sum(isinstance(node, _JUMP) for node in self._nodes_on(lines))

    def enclosing(self, line: int) -> list[tuple[ast.AST, str]]:
        """Return the nodes that begin above a line and hold it, each with its field that does."""
        found = []
        node: ast.AST = self.module
        while inner := _child_at(node, line):
            name, child = inner
            found.append((node, name))
            if span(child).start == line:
                break
            node = child
        return found

    def conditions(self, line: int) -> list[str]:
        """Describe what decides whether a line runs, and whose argument it is."""
        return [
            f"{type(node).__name__} {name} {_head(node)}" for node, name in self.enclosing(line)
        ]


def _child_at(node: ast.AST, line: int) -> tuple[str, ast.AST] | None:
    for name, value in ast.iter_fields(node):
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, ast.AST) and any(line in span(part) for part in _placed(child)):
                return name, child
    return None


def _placed(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the node or, if it has no place of its own in the text, the nearest that have."""
    if hasattr(node, "lineno"):
        yield node
    else:
        for child in ast.iter_child_nodes(node):
            yield from _placed(child)


def _head(node: ast.AST) -> str:
    if isinstance(node, _DEFINITION):
        return node.name
    parts = [getattr(node, name, None) for name in ("test", "iter", "func", "type", "pattern")]
    return " ".join(ast.unparse(p) for p in (*parts, *getattr(node, "items", ())) if p)
