"""What one side did to a text, as replacements of runs of lines."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from vllm_series.series import unified
from vllm_series.system import files
from vllm_series.system.git import Git, encode


@dataclass(frozen=True)
class Replacement:
    """The old lines from `start` up to `end` give way to `lines`. Lines count from 0."""

    start: int
    end: int
    lines: tuple[str, ...]
    # Where `lines` begin in that side's own text.
    new_start: int

    @property
    def old_range(self) -> range:
        return range(self.start, self.end)

    @property
    def new_range(self) -> range:
        return range(self.new_start, self.new_start + len(self.lines))

    def touches(self, other: "Replacement") -> bool:
        return self.start <= other.end and other.start <= self.end

    def overlaps(self, other: "Replacement") -> bool:
        return self.start < other.end and other.start < self.end


def lines_of(text: str) -> list[str]:
    """Split only where git does. `str.splitlines` also splits at form feeds and the like."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def between(old: str, new: str) -> list[Replacement]:
    with files.temporary() as folder:
        for name, text in (("old", old), ("new", new)):
            (folder / name).write_bytes(encode(text))
        options = ("--no-index", "--histogram", "--text", "-U0")
        diff = Git(folder).run("diff", *options, "old", "new", check=False).stdout
    lines = lines_of(new)
    return [
        Replacement(gone.start, gone.stop, tuple(lines[added.start : added.stop]), added.start)
        for gone, added in unified.spans(diff)
    ]


def apply(old: Sequence[str], edits: Iterable[Replacement]) -> str:
    """Insertions at one place stay in order."""
    result: list[str] = []
    at = 0
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        result += [*old[at : edit.start], *edit.lines]
        at = edit.end
    return "".join([*result, *old[at:]])
