"""A strict reading of a patch's diff: git skips what it does not understand; we refuse it."""

import re

from vllm_series.series import unified
from vllm_series.system.errors import SeriesError

_STAT = re.compile(
    rb" .+\| +(\d+|Bin)\b.*| \d+ files? changed.*| (create|delete|rename|copy|mode|rewrite) .*|"
)
_BASE = (b"base-commit: ", b"prerequisite-patch-id: ")
_FILE = b"diff --git "
_NOTE = re.compile(rb"(?!diff --git ).*")
_TOTALS = re.compile(
    rb"^ (\d+) files? changed(?:, (\d+) insertions?\(\+\))?(?:, (\d+) deletions?\(-\))?", re.M
)


def check(diff: bytes, first_line: int, *, notes: bool = False) -> None:
    """Raise unless `diff` is an optional diffstat, whole file diffs, and an optional signature.

    `first_line` is the line of the patch file on which `diff` starts. With `notes`, any text may
    stand under the `---` line.
    """
    reader = unified.Reader(diff, first_line, for_git=True)
    if not any(line.startswith(_FILE) for line in reader.lines):
        raise SeriesError("it holds no git diff; an empty commit cannot be a patch")
    if reader.peek() == b"---\n":
        reader.at = 1
        while reader.peek() and (_NOTE if notes else _STAT).fullmatch(reader.peek()[:-1]):
            reader.at += 1
    stated = stated_totals(b"".join(reader.lines[: reader.at]))
    if not reader.peek().startswith(_FILE):
        raise reader.refuse(
            "git would drop this text, as it follows a `---` line or a diff in the message"
        )
    diffs = []
    while reader.peek().startswith(_FILE):
        diffs.append(reader.file())

    rest = [line for line in reader.lines[reader.at :] if not line.startswith((b"\n", *_BASE))]
    if rest and not (rest[0].rstrip() == b"--" and len(rest) <= 2):
        raise reader.refuse(
            "this line is outside any hunk: a hunk's line count is wrong, "
            "or the message holds a diff"
        )
    if stated and (problem := _against_diffstat(diffs, *stated)):
        raise reader.refuse(problem)


def _against_diffstat(diffs: list[unified.FileDiff], files: int, plus: int, minus: int) -> str:
    """Return how the diffs fall short of their diffstat's totals; "" if they do not."""
    # A file that becomes a link has two diffs, and one line in the diffstat.
    found = len({diff.name[1:] for diff in diffs})
    marks = [mark for diff in diffs for hunk in diff.hunks for mark, _ in hunk.lines]
    added = marks.count(b"+")
    removed = marks.count(b"-")
    if files > found:
        return f"it is cut short: its diffstat lists {files} files, not {found}"
    if plus - minus != added - removed:
        return (
            f"it is cut short or edited: its diffstat has +{plus} -{minus} lines, "
            f"and its hunks have +{added} -{removed}"
        )
    return ""


def stated_totals(text: bytes) -> tuple[int, ...] | None:
    """Return the files, insertions and deletions of the last diffstat in `text`."""
    totals = _TOTALS.findall(text)
    return tuple(int(number or 0) for number in totals[-1]) if totals else None
