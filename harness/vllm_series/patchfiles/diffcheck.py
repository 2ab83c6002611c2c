"""A strict reading of a patch's diff: git skips what it does not understand; we refuse it."""

import re

from vllm_series.system.errors import SeriesError

_HUNK = re.compile(rb"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")
_STAT = re.compile(
    rb" .+\| +(\d+|Bin)\b.*| \d+ files? changed.*| (create|delete|rename|copy|mode|rewrite) .*|"
)
_HEADER = re.compile(
    rb"(old|new|deleted file|new file) mode |(rename|copy) (from|to) |(dis)?similarity index "
    rb"|index |--- |\+\+\+ "
)
_BASE = (b"base-commit: ", b"prerequisite-patch-id: ")
_BINARY = re.compile(rb"(literal|delta) \d+|[A-Za-z][!-~]+|")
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
    lines = diff.removesuffix(b"\n").split(b"\n")
    at = 0
    found = [0, 0, 0]  # Files, added lines and removed lines.

    def refuse(reason: str) -> SeriesError:
        return SeriesError(f"line {first_line + min(at, len(lines) - 1)}: {reason}")

    def skip(pattern: re.Pattern[bytes], *, whole: bool) -> None:
        nonlocal at
        while at < len(lines) and (pattern.fullmatch if whole else pattern.match)(lines[at]):
            at += 1

    def skip_hunk(old: int, new: int) -> None:
        nonlocal at
        at += 1
        while old > 0 or new > 0 or (at < len(lines) and lines[at].startswith(b"\\")):
            mark = lines[at][:1] if at < len(lines) else b"?"
            old -= mark in (b" ", b"", b"-")
            new -= mark in (b" ", b"", b"+")
            if mark not in (b" ", b"", b"-", b"+", b"\\") or old < 0 or new < 0:
                raise refuse("the hunk's line count in its @@ header is wrong")
            found[1] += mark == b"+"
            found[2] += mark == b"-"
            at += 1

    if not any(line.startswith(_FILE) for line in lines):
        raise SeriesError("it holds no git diff; an empty commit cannot be a patch")
    if lines[0] == b"---":
        at = 1
        skip(_NOTE if notes else _STAT, whole=True)
    stated = stated_totals(b"\n".join(lines[:at]))
    if not lines[at].startswith(_FILE):
        raise refuse(
            "git would drop this text, as it follows a `---` line or a diff in the message"
        )

    previous = b""
    while at < len(lines) and lines[at].startswith(_FILE):
        # A file that becomes a link has two diffs, and one line in the diffstat.
        found[0] += lines[at] != previous
        previous = lines[at]
        at += 1
        skip(_HEADER, whole=False)
        if lines[at : at + 1] == [b"GIT binary patch"]:
            at += 1
            skip(_BINARY, whole=True)
        while at < len(lines) and (hunk := _HUNK.match(lines[at])):
            skip_hunk(int(hunk[1] or 1), int(hunk[2] or 1))

    rest = [line for line in lines[at:] if line and not line.startswith(_BASE)]
    if rest and not (rest[0].rstrip() == b"--" and len(rest) <= 2):
        raise refuse(
            "this line is outside any hunk: a hunk's line count is wrong, "
            "or the message holds a diff"
        )
    if stated and stated[0] > found[0]:
        raise refuse(f"it is cut short: its diffstat lists {stated[0]} files, not {found[0]}")
    if stated and stated[1] - stated[2] != found[1] - found[2]:
        raise refuse(
            f"it is cut short or edited: its diffstat has +{stated[1]} -{stated[2]} lines, "
            f"and its hunks have +{found[1]} -{found[2]}"
        )


def stated_totals(text: bytes) -> tuple[int, ...] | None:
    """Return the files, insertions and deletions of the last diffstat in `text`."""
    totals = _TOTALS.findall(text)
    return tuple(int(number or 0) for number in totals[-1]) if totals else None
