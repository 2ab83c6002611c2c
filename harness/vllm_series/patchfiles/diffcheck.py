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
_BINARY = re.compile(rb"(literal|delta) \d+|[A-Za-z][!-~]+|")
_FILE = b"diff --git "


def check(diff: bytes, first_line: int) -> None:
    """Raise unless `diff` is an optional diffstat, whole file diffs, and an optional signature.

    `first_line` is the line of the patch file on which `diff` starts.
    """
    lines = diff.rstrip(b"\n").split(b"\n")
    at = 0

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
            at += 1

    if not any(line.startswith(_FILE) for line in lines):
        raise SeriesError("it holds no git diff; an empty commit cannot be a patch")
    if lines[0] == b"---":
        at = 1
        skip(_STAT, whole=True)
    if not lines[at].startswith(_FILE):
        raise refuse(
            "git would drop this text, as it follows a `---` line or a diff in the message"
        )

    while at < len(lines) and lines[at].startswith(_FILE):
        at += 1
        skip(_HEADER, whole=False)
        if lines[at : at + 1] == [b"GIT binary patch"]:
            at += 1
            skip(_BINARY, whole=True)
        while at < len(lines) and (hunk := _HUNK.match(lines[at])):
            skip_hunk(int(hunk[1] or 1), int(hunk[2] or 1))

    rest = [line for line in lines[at:] if line and not line.startswith(b"base-commit: ")]
    if rest and not (rest[0].rstrip() == b"--" and len(rest) <= 2):
        raise refuse(
            "this line is outside any hunk: a hunk's line count is wrong, "
            "or the message holds a diff"
        )
