"""Reading unified diffs as people keep them: from git, from `diff -u`, or written by hand."""

import codecs
import re
from dataclasses import dataclass, field, replace

from vllm_series.system.errors import SeriesError
from vllm_series.system.git import decode

_HUNK = re.compile(rb"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? ?@@")
_QUOTED = rb'"(?:[^"\\]|\\.)*"'
_GIT_HEADER = re.compile(
    rb"(old mode|new mode|deleted file mode|new file mode|rename from|rename to|copy from|copy to"
    rb"|(?:dis)?similarity index|index) (.*?)\r?\n"
)
_MODES = {"100644", "100755", "120000"}
# `diff -N` marks a file that does not exist with the first second of 1970, in any time zone.
_EPOCH = re.compile(rb"\t(1970-01-01 \d\d:\d\d|1969-12-31 \d\d:\d\d):00(\.0+)? [+-]\d{4}")
# GNU patch takes this many blank lines to have been lost from the end of a file.
_CHOPPED_LINES = 3


@dataclass(frozen=True)
class Hunk:
    old_start: int
    new_start: int
    # Each line's mark (a space, - or +) and its text, with its line end if it has one.
    lines: list[tuple[bytes, bytes]]
    # What follows the numbers in its @@ line: the first line of the function that it is in.
    heading: bytes = b""

    def side(self, mark: bytes) -> list[bytes]:
        return [text for found, text in self.lines if found in (b" ", mark)]

    def reversed(self) -> "Hunk":
        flip = {b"-": b"+", b"+": b"-", b" ": b" "}
        lines = [(flip[mark], text) for mark, text in self.lines]
        return Hunk(self.new_start, self.old_start, lines, self.heading)


@dataclass
class FileDiff:
    """The change to one file. A path is as written, with its prefix; None if there is no file."""

    old: str | None
    new: str | None
    hunks: list[Hunk] = field(default_factory=list)
    # git's own header lines, such as "new mode", by name.
    headers: dict[str, str] = field(default_factory=dict)
    # What follows `GIT binary patch`.
    binary: bytes = b""

    @property
    def name(self) -> str:
        return self.new or self.old or ""

    @property
    def mode(self) -> str | None:
        return self.headers.get("new mode") or self.headers.get("new file mode")

    def reversed(self) -> "FileDiff":
        if self.binary or "copy from" in self.headers:
            raise SeriesError(f"{self.name}: a binary change or a copy cannot be applied with -R")
        pairs = {"old mode": "new mode", "deleted file mode": "new file mode"}
        pairs |= {"rename from": "rename to"}
        pairs |= {second: first for first, second in pairs.items()}
        headers = {pairs[key]: value for key, value in self.headers.items() if key in pairs}
        hunks = [hunk.reversed() for hunk in self.hunks]
        return replace(self, old=self.new, new=self.old, hunks=hunks, headers=headers)


def split_lines(data: bytes) -> list[bytes]:
    """Split at line feeds alone, and keep them."""
    return re.findall(rb"[^\n]*\n|[^\n]+", data)


def spans(diff: bytes) -> list[tuple[range, range]]:
    """Return the old lines and the new lines of each hunk, counted from 0, in a diff from git."""

    def span(first: bytes, size: bytes) -> range:
        count = int(size or 1)
        start = int(first) - 1 if count else int(first)  # An empty span names the line before it.
        return range(start, start + count)

    headers = re.findall(rb"(?m)^" + _HUNK.pattern, diff)
    return [(span(*header[:2]), span(*header[2:])) for header in headers]


def _path(text: bytes) -> str:
    if quoted := re.match(_QUOTED, text):
        try:
            return decode(codecs.escape_decode(quoted[0][1:-1])[0])
        except ValueError:
            raise SeriesError(f"{decode(quoted[0])} is not a file name") from None
    text = text.rstrip(b"\r\n")
    return decode(re.split(rb"\t| +(?=\d{4}-\d\d-\d\d \d\d:)", text)[0].rstrip())


def _git_paths(text: bytes) -> tuple[str, str]:
    """Split `a/x b/x`. Where names hold spaces, the two halves are of the same length."""
    text = text.rstrip(b"\r\n")
    if pair := re.fullmatch(rb"(%s|\S+) (%s|\S+)" % (_QUOTED, _QUOTED), text):
        return _path(pair[1]), _path(pair[2])
    middle = text.find(b" b/") if text.count(b" b/") == 1 else len(text) // 2
    return _path(text[:middle]), _path(text[middle + 1 :])


class Reader:
    """Reads one file's diff after another. Its errors name the line, counted from `first_line`."""

    def __init__(self, data: bytes, first_line: int, *, for_git: bool = False) -> None:
        """With `for_git`, git will apply the diff: no lost line is supplied, and any mode goes."""
        self.for_git = for_git
        self.lines = split_lines(data if data.endswith(b"\n") else data + b"\n")
        self.at = 0
        self.first_line = first_line
        self.whole = data.endswith(b"\n")

    def peek(self, ahead: int = 0) -> bytes:
        at = self.at + ahead
        return self.lines[at] if at < len(self.lines) else b""

    def refuse(self, reason: str) -> SeriesError:
        return SeriesError(f"line {self.first_line + self.at}: {reason}")

    def at_names(self) -> bool:
        return self.peek().startswith(b"--- ") and self.peek(1).startswith(b"+++ ")

    def at_file(self) -> bool:
        return self.peek().startswith(b"diff --git ") or self.at_names()

    def skip_text(self) -> bytes:
        """Pass over what is no diff, and return it. Refuse a change that would be lost there."""
        start = self.at
        while self.peek() and not self.at_file():
            if _HUNK.match(self.peek()):
                raise self.refuse("a hunk has no --- and +++ lines, or follows a miscounted one")
            if re.match(rb"Binary files .* differ", self.peek()):
                raise self.refuse("a binary file's content is missing; use `git diff --binary`")
            if self.peek().startswith(b"*" * 15) and self.peek(1).startswith(b"*** "):
                raise self.refuse("this is a context diff; make it again with `diff -u`")
            self.at += 1
        return b"".join(self.lines[start : self.at])

    def file(self) -> FileDiff:
        diff = FileDiff(None, None)
        if from_git := self.peek().startswith(b"diff --git "):
            self.git_headers(diff)
        if self.at_names():
            crlf = self.peek(1).endswith(b"\r\n")
            diff.old, diff.new = (
                None if _path(line) == "/dev/null" or _EPOCH.search(line) else _path(line)
                for line in (self.peek()[4:], self.peek(1)[4:])
            )
            self.at += 2
            while self.peek().startswith(b"@@"):
                diff.hunks.append(self.hunk(diff, crlf=crlf))
            if not diff.hunks or not diff.name:
                raise self.refuse(f"the diff of {diff.name or '/dev/null'} has no hunk or no name")
            self.refuse_lost_lines(diff)
        elif from_git and not diff.binary and not diff.headers.keys() - {"index"}:
            self.skip_text()
            raise self.refuse(f"the diff of {diff.name} is cut short")
        return diff

    def git_headers(self, diff: FileDiff) -> None:
        diff.old, diff.new = _git_paths(self.peek()[len(b"diff --git ") :])
        self.at += 1
        while header := _GIT_HEADER.fullmatch(self.peek()):
            diff.headers[header[1].decode()] = _path(header[2])
            self.at += 1
        diff.old = None if "new file mode" in diff.headers else diff.old
        diff.new = None if "deleted file mode" in diff.headers else diff.new
        if not diff.name or not (self.for_git or (diff.mode or "100644") in _MODES):
            raise self.refuse(f"{diff.name} is not a file or a link")
        if self.peek().rstrip() == b"GIT binary patch":
            self.at += 1
            while self.peek() and re.fullmatch(
                rb"((literal|delta) \d+|[A-Za-z][!-~]+)?", self.peek().rstrip(b"\r\n")
            ):
                diff.binary += self.peek().rstrip(b"\r\n") + b"\n"
                self.at += 1

    def hunk(self, diff: FileDiff, *, crlf: bool) -> Hunk:
        where = f"hunk {len(diff.hunks) + 1} of {diff.name}"
        if not (header := _HUNK.match(self.peek())):
            raise self.refuse(f"{where} has no line numbers in its @@ line")
        old = int(header[2] or 1)
        new = int(header[4] or 1)
        lines: list[tuple[bytes, bytes]] = []
        self.at += 1
        while old or new or self.peek().startswith(b"\\"):
            line = self.peek().replace(b"\r\n", b"\n") if crlf else self.peek()
            if not line and old == new <= _CHOPPED_LINES and self.whole and not self.for_git:
                line = b"\n"
            # An editor takes the space off a line that is blank, or that starts with a tab.
            mark, text = (b" ", line) if line[:1] in (b"\n", b"\t") else (line[:1], line[1:])
            old = old - (mark in (b" ", b"-"))
            new = new - (mark in (b" ", b"+"))
            if mark == b"\\" and lines:
                lines[-1] = (lines[-1][0], lines[-1][1].removesuffix(b"\n"))
            elif mark in (b" ", b"-", b"+") and old >= 0 and new >= 0:
                lines.append((mark, text))
            else:
                raise self.refuse(
                    f"{where} is cut short, or the line count in its @@ line is wrong"
                )
            self.at += 1
        if all(mark == b" " for mark, _ in lines):
            raise self.refuse(f"{where} changes nothing")
        return Hunk(int(header[1]), int(header[3]), lines, header.string[header.end() :].strip())

    def refuse_lost_lines(self, diff: FileDiff) -> None:
        """GNU patch passes over the lines that an @@ line does not count. They were meant."""
        while self.peek().startswith(b" "):
            self.at += 1
        line = self.peek()
        if line[:1] in (b"+", b"-") and not self.at_file() and line.rstrip() not in (b"--", b"---"):
            raise self.refuse(
                f"hunk {len(diff.hunks)} of {diff.name} is longer than it says in its line count"
            )


def parse(data: bytes, first_line: int = 1) -> tuple[bytes, list[FileDiff]]:
    """Return the text above the first diff, and the diffs. Errors count from `first_line`."""
    reader = Reader(data, first_line)
    text = reader.skip_text()
    diffs = []
    while reader.peek():
        diffs.append(reader.file())
        reader.skip_text()
    return text, diffs
