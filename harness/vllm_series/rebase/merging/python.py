"""What the lines of a Python text are to the program. Lines count from 0."""

import ast
import io
import tokenize
from dataclasses import dataclass
from functools import cached_property

from vllm_series.pysource import source
from vllm_series.rebase.merging.edits import lines_of
from vllm_series.system.git import encode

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
