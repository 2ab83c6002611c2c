"""Other people's patches: which files make up a set, and each patch's author and message."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from email.utils import parseaddr
from pathlib import Path

from vllm_series.series import diffcheck, mailbox, messages, patch_files, unified
from vllm_series.series.unified import FileDiff
from vllm_series.system import console, files
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import PLACEHOLDER_EMAIL, PLACEHOLDER_NAME, Git, encode

QUILT = "series"
_LONGEST_SUBJECT = 200
_WRAPPED_FROM = 60

_MAIL_START = re.compile(
    rb"^From \S+ +\w{3} \w{3} +\d+ [\d:]+ \d{4}[ \t]*\r?\n(?=[\w-]+: )", re.MULTILINE
)
# An .eml file, or a quilt patch with a mail's headers: a block of headers with a subject.
_HEADERS = re.compile(rb"^(?:From|Subject|Date): ", re.MULTILINE)
_GIT_SHOW = re.compile(r"commit [0-9a-f]{40}.*\nAuthor: +(.*) <(.*)>\nDate: +(.*)\n")
_HG_EXPORT = re.compile(r"# HG changeset patch\n((?:#.*\n)*)")
# `diff -r` writes this for a file that only one side has, and leaves its content out.
_ONLY_IN = re.compile(rb"^Only in (.*?)/?: (.*)$", re.MULTILINE)
_LICENCE = re.compile(r"SPDX-|Copyright|Licensed under", re.IGNORECASE)
# What diff, quilt and git write above a diff.
_MACHINE_TEXT = re.compile(
    r"^(?:diff -.*|Index: .*|={20,}|Only in .*)$|^---\n(?s:.*)", re.MULTILINE
)


@dataclass(frozen=True)
class Source:
    """A patch file, with the options that a quilt series gives it."""

    path: Path
    strip: int | None = None
    reverse: bool = False


@dataclass(frozen=True)
class Patch:
    label: str
    source: Source
    diffs: list[FileDiff]
    message: str
    name: str
    email: str
    date: str
    # git wrote it from a commit, so its paths start at the top of the tree.
    from_git: bool = False
    notes: list[str] = field(default_factory=list)
    # The id of the commit that it was written from, if it says.
    origin: str = ""


def in_natural_order(paths: Sequence[Path]) -> list[Source]:
    """Sort as people count: 2 comes before 10."""

    def key(path: Path) -> list[str | int]:
        parts = re.split(r"([0-9]+)", path.stem.lower())
        return [int(part) if index % 2 else part for index, part in enumerate(parts)]

    return [Source(path) for path in sorted(sorted(paths), key=key)]


def find(path: Path) -> tuple[list[Source], list[str]]:
    """Return the files of a set in order, and the names of the patches beside them that are not."""
    if path.is_dir() and (path / QUILT).is_file():
        path /= QUILT
    if path.is_file() and not re.fullmatch(rf"{QUILT}(\.(txt|conf))?", path.name):
        return [Source(path)], []
    folder = path if path.is_dir() else path.parent
    named = [p for p in folder.rglob("[!.]*") if p.name.lower().endswith(patch_files.SUFFIXES)]
    if path.is_file():
        sources = list(_quilt(path))
    else:
        bare = [p for p in folder.glob("[!.]*") if not p.suffix and _holds_diff(p)]
        sources = in_natural_order([p for p in named + bare if p.parent == folder and p.is_file()])
        named += [p for p in folder.glob("[!.]*") if _holds_diff(p)]
    others = sorted({str(p.relative_to(folder)) for p in set(named) - {s.path for s in sources}})
    if not sources:
        hint = f"Name the file or the folder of {others[0]}." if others else ""
        raise SeriesError(f"{path} holds no patch", hint)
    return sources, others


def _holds_diff(path: Path) -> bool:
    if not path.is_file() or path.name.endswith("~"):
        return False
    with path.open("rb") as stream:
        return b"\n@@ -" in files.as_utf8(stream.read(files.MIB))


def _quilt(path: Path) -> Iterator[Source]:
    for number, line in enumerate(files.read_text(path).split("\n"), start=1):
        if not (line := re.sub(r"(^|\s)#.*", "", line).strip()):
            continue
        name, *options = re.split(r"\s+(?=-)", line)
        source = Source(path.parent / name)
        for option in options:
            if strip := re.fullmatch(r"-p ?([0-9]{1,2})", option):
                source = replace(source, strip=int(strip[1]))
            elif option == "-R":
                source = replace(source, reverse=True)
            else:
                raise SeriesError(f"{path}, line {number}: {option} is not -pN or -R")
        if not source.path.is_file():
            raise SeriesError(f"{path}, line {number}: there is no file {name}")
        yield source


def _bytes_of(source: Source) -> bytes:
    return files.as_utf8(files.read_bytes(source.path, patch_files.MAX_PATCH_BYTES))


def count(source: Source) -> int:
    """Return how many patches a file holds, without reading any of them. A cover letter counts."""
    return max(len(_MAIL_START.findall(_bytes_of(source))), 1)


def read(scratch: Git, source: Source) -> list[Patch]:
    """Return the patches in a file, which are none for a cover letter."""
    data = _bytes_of(source)
    if data.count(b"\n") == data.count(b"\r\n"):
        data = data.replace(b"\r\n", b"\n")
    starts = [found.start() for found in _MAIL_START.finditer(data)] or _start_of_headers(data)
    try:
        if not starts:
            patches = [_plain(source, data)]
        else:
            above, diffs = unified.parse(data[: starts[0]])
            patches = [_plain(source, data[: starts[0]])] if diffs else []
            for start, end in zip(starts, [*starts[1:], len(data)], strict=True):
                prose = "" if patches else _prose(above)
                patches += _mail(scratch, source, data[start:end], prose, data.count(b"\n", 0, end))
        if source.reverse:
            patches = [replace(p, diffs=[d.reversed() for d in p.diffs]) for p in patches[::-1]]
    except SeriesError as error:
        raise SeriesError(f"{source.path}: {error}") from None
    for folder, name in _ONLY_IN.findall(data) if patches else ():
        patches[0].notes.append(
            f"warning: {_text(folder)}/{_text(name)} is on one side only, so the diff leaves it "
            "out; `diff -ruN` includes such files"
        )
    if len(patches) > 1:
        return [replace(p, label=f"{p.label}, part {n}") for n, p in enumerate(patches, start=1)]
    return patches


def _start_of_headers(data: bytes) -> list[int]:
    above = re.split(rb"^(?:diff |--- |---$)", data, maxsplit=1, flags=re.MULTILINE)[0]
    if not re.search(rb"^Subject: ", above, re.MULTILINE):
        return []
    first = _HEADERS.search(above)
    assert first
    only_headers = re.fullmatch(rb"(?:(?:[\w-]+:|[ \t]).*\n)*", above[: first.start()])
    return [0 if only_headers else first.start()]


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace").replace("\0", "")


def _prose(above: bytes) -> str:
    text = _MACHINE_TEXT.sub("", _text(above).replace("\r\n", "\n")).strip("\n")
    if all(line.startswith("#") for line in text.split("\n") if line.strip()):
        text = re.sub(r"(?m)^#+ ?", "", text)
    return textwrap.dedent(text).strip()


def _subject_from(path: Path) -> str:
    name = re.sub(r"(?i)(\.(patch|diff|eml|mbo?x|txt))+$", "", path.name)
    words = re.sub(r"[-_\s]+", " ", re.sub(r"^[0-9]+[-_. ]+", "", name)).strip()
    return words[:1].upper() + words[1:] or path.name


def _unsigned(source: Source, diffs: list[FileDiff], message: str) -> Patch:
    """A patch that names no author gets the placeholder, and its file's time."""
    date = f"@{max(int(source.path.stat().st_mtime), 0)} +0000"
    message = messages.storable(message)
    return Patch(
        source.path.name, source, diffs, message, PLACEHOLDER_NAME, PLACEHOLDER_EMAIL, date
    )


def _first_sentence(prose: str) -> tuple[str, str]:
    """Return the first line, with those that only continue it, and the rest."""
    first, *rest = prose.split("\n")
    while rest and rest[0].strip() and not first.endswith((".", "!", "?", ":")):
        is_field = re.match(r"\s*([-*] |[\w-]+: |https?://)", rest[0])
        # A line that is short was ended on purpose, unless the next starts in lower case.
        if is_field or not (len(first) >= _WRAPPED_FROM or rest[0].lstrip()[0].islower()):
            break
        first += f" {rest.pop(0).strip()}"
    return first, "\n".join(rest)


def _plain(source: Source, data: bytes) -> Patch:
    above, diffs = unified.parse(data)
    if not diffs:
        raise SeriesError("it holds no unified diff")
    if shown := _GIT_SHOW.match(_text(above)):
        patch = _unsigned(source, diffs, _prose(encode(_text(above)[shown.end() :])))
        return replace(
            patch,
            name=shown[1],
            email=shown[2],
            date=shown[3],
            from_git=True,
            origin=shown[0].split()[1],
        )
    if exported := _HG_EXPORT.match(_text(above)):
        return _from_mercurial(source, diffs, exported)
    prose = _prose(above)
    first, rest = _first_sentence(prose)
    if 0 < len(first) <= _LONGEST_SUBJECT and not _LICENCE.search(first):
        return _unsigned(source, diffs, f"{first.removeprefix('Description: ')}\n\n{rest}")
    return _unsigned(source, diffs, f"{_subject_from(source.path)}\n\n{prose}")


def _from_mercurial(source: Source, diffs: list[FileDiff], header: re.Match[str]) -> Patch:
    subject, _, body = _prose(encode(header.string[header.end() :])).partition("\n")
    patch = _unsigned(source, diffs, f"{subject or _subject_from(source.path)}\n\n{body}")
    if user := re.search(r"(?m)^# User (.+)", header[1]):
        name, address = parseaddr(user[1]) if "@" in user[1] else (user[1], patch.email)
        patch = replace(patch, name=name or address, email=address)
    if date := re.search(r"(?m)^# Date (\d+) (-?)(\d+)", header[1]):
        hours, minutes = divmod(int(date[3]) // 60, 60)  # It counts seconds west of Greenwich.
        sign = "+" if date[2] or not int(date[3]) else "-"
        patch = replace(patch, date=f"@{date[1]} {sign}{hours:02d}{minutes:02d}")
    return patch


def _mail(scratch: Git, source: Source, data: bytes, prose: str, last_line: int) -> list[Patch]:
    mail = mailbox.read_mail(scratch, data, keep_subject=False)
    first_line = last_line - mail.diff.count(b"\n") + 1
    above, diffs = unified.parse(mail.diff, first_line)
    if not diffs:
        is_cover = re.search(rb"^Subject:.*\b0+/\d+\]", data, re.MULTILINE)
        if is_cover or re.match(r"(v\d+-)?0000", source.path.name):
            return []
        raise SeriesError(f'"{mail.subject}" holds no diff')
    subject = mail.subject or _subject_from(source.path)
    patch = _unsigned(source, diffs, f"{subject}\n\n{prose}\n\n{_text(encode(mail.body))}")
    if (totals := diffcheck.stated_totals(above)) and totals[0] > len(diffs):
        listed = console.count(totals[0], "file")
        patch.notes.append(f"warning: its diffstat lists {listed}, but it has {len(diffs)}")
    if mail.email:
        patch = replace(patch, name=mail.name, email=mail.email)
    if (origin := re.match(rb"From ([0-9a-f]{40}) ", data)) and origin[1].strip(b"0"):
        patch = replace(patch, origin=origin[1].decode())
    return [replace(patch, date=mail.date or patch.date, from_git=bool(_MAIL_START.match(data)))]
