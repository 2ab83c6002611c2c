"""Putting hunks into a file where GNU patch would, or refusing where it would have to guess."""

import re
from collections.abc import Sequence
from itertools import takewhile

from vllm_series.series.unified import Hunk, split_lines
from vllm_series.system import console, hints
from vllm_series.system.errors import SeriesError

# How many lines of context may differ at each end of a hunk. It is GNU patch's default.
MOST_FUZZ = 2

# The lines that an @@ line may name: by the default of git and diff, and by git's rule for Python.
_HEADINGS = (re.compile(rb"[A-Za-z_$]"), re.compile(rb"\s*(async def|def|class) "))
# The part of such a line that stays when the arguments change.
_FUNCTION = re.compile(rb"(async def|def|class) \w+\b|[^=(]*\w\(")


class AmbiguousError(SeriesError):
    """A hunk fits, but in more than one place."""


def _context(hunk: Hunk) -> tuple[int, int]:
    """Count the unchanged lines that open and close a hunk."""
    first, last = (
        len(list(takewhile(lambda line: line[0] == b" ", lines)))
        for lines in (hunk.lines, hunk.lines[::-1])
    )
    return first, last


def _stated(hunk: Hunk) -> int:
    """Return the index that the @@ line gives. A hunk with no old lines goes after its line."""
    return max(hunk.old_start - bool(hunk.side(b"-")), 0)


def _is_in_another_function(lines: Sequence[bytes], hunk: Hunk, at: int) -> bool:
    """Say whether the file has the function that the hunk names, and `at` lies in another."""
    before = _context(hunk)[0]
    # If a definition begins in the hunk's own first lines, the @@ line names only its neighbour.
    opening = [text for _, text in hunk.lines[: before + 1]]
    if not (named := _FUNCTION.match(hunk.heading)) or any(
        rule.match(line) for line in opening for rule in _HEADINGS
    ):
        return False
    is_it = re.compile(rb"\s*" + re.escape(named[0]) + (rb"\b" if named[1] else b"")).match
    nearest = (next(filter(rule.match, reversed(lines[:at])), b"") for rule in _HEADINGS)
    return not any(map(is_it, nearest)) and any(map(is_it, lines))


def _places(lines: Sequence[bytes], hunk: Hunk, fuzz: int, guess: int) -> list[int]:
    """Return the indexes at which the hunk's old lines are; only `guess`, if they are there."""
    old = hunk.side(b"-")
    if not old:
        return [guess] if 0 <= guess <= len(lines) else []
    before, after = _context(hunk)
    if fuzz > max(before, after):
        return []
    # Less context at one end than at the other says that the file ends there.
    skip_first, skip_last = (fuzz + count - max(before, after) for count in (before, after))
    at_start = skip_first < 0 and hunk.old_start <= 1
    at_end = skip_last < 0
    first = max(skip_first, 0)
    last = len(old) - max(skip_last, 0)
    wanted = old[first:last]
    room = len(lines) - last

    def fits(at: int) -> bool:
        anchored = (at == 0 or not at_start) and (at == room or not at_end)
        is_alike = 0 <= at <= room and anchored and lines[at + first : at + last] == wanted
        return is_alike and not _is_in_another_function(lines, hunk, at)

    if fits(guess):
        return [guess]
    start = wanted[:1]
    return [
        at for at in range(room + 1) if lines[at + first : at + first + 1] == start and fits(at)
    ]


def _distance(places: Sequence[int], line: int) -> float:
    return min((abs(at - line) for at in places), default=float("inf"))


def _overlap(some: Sequence[int], others: Sequence[int], length: int) -> bool:
    return any(_distance(others, at) < length for at in some)


def _place(lines: Sequence[bytes], hunk: Hunk, offset: int, *, fuzz: bool) -> tuple[int, int]:
    """Return where the hunk goes, and with how much fuzz. `offset` is that of the last hunk."""
    stated = _stated(hunk)
    for level in range(MOST_FUZZ + 1):
        found = _places(lines, hunk, level, stated + offset)
        done = _places(lines, hunk.reversed(), level, stated) if hunk.side(b"+") else []
        # If the result is nearer than any place that fits, such a place is only a look-alike.
        is_nearer = not level and _distance(done, stated + offset) < _distance(
            found, stated + offset
        )
        if done and (not found or (is_nearer and not _overlap(done, found, len(hunk.lines)))):
            raise SeriesError("is there already, or is reversed" if not level else "does not fit")
        if found and level and not fuzz:
            raise SeriesError(
                f"fits only with fuzz {level}, which {hints.option('fuzz', True)} allows"
            )
        nearest = min(found, key=lambda at: (abs(at - stated - offset), -at), default=None)
        if len(found) > 1 and nearest != stated:
            places = console.some([str(at + 1) for at in found])
            raise AmbiguousError(f"fits at lines {places}, and it says line {stated + 1}")
        if nearest is not None:
            return nearest, level
    crlf = [any(line.endswith(b"\r\n") for line in side) for side in (lines, hunk.side(b"-"))]
    why = ": its line ends are not the file's" if crlf[0] != crlf[1] else ""
    raise SeriesError(f"does not fit{why}")


def apply(content: bytes, hunks: Sequence[Hunk], *, fuzz: bool) -> tuple[bytes, list[str]]:
    """Return the new content, and a note for each hunk that was not exactly where it said."""
    lines = split_lines(content)
    result = []
    notes = []
    copied = offset = 0
    for number, hunk in enumerate(hunks, start=1):
        try:
            at, level = _place(lines, hunk, offset, fuzz=fuzz)
        except SeriesError as error:
            raise type(error)(f"hunk {number} {error}") from None
        offset = at - _stated(hunk)
        if at + _context(hunk)[0] < copied:
            raise SeriesError(f"hunk {number} fits only above the end of the hunk before it")
        how = []
        if offset:
            how.append(f"offset {offset:+d}")
        if level:
            how.append(f"fuzz {level}")
        if _context(hunk) == (0, 0) and lines and hunk.side(b"+"):
            how.append("no context")
        if how:
            notes.append(f"hunk {number} at line {at + 1} ({', '.join(how)})")
        for mark, text in hunk.lines:  # Context comes from the file, as it may differ under fuzz.
            if mark != b" ":
                result += lines[copied:at]
                if mark == b"+":
                    result.append(text)
                copied = at + (mark == b"-")
            at += mark != b"+"
    result += lines[copied:]
    ended = [line if line.endswith(b"\n") else line + b"\n" for line in result[:-1]]
    return b"".join(ended + result[-1:]), notes
