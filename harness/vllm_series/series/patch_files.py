"""The patch files of a pin, as data."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vllm_series.pins import whole
from vllm_series.series import journal
from vllm_series.system import files, hints
from vllm_series.system.errors import SeriesError, UsageError

MAX_PATCH_BYTES = 64 * files.MIB

# The endings under which people keep patches.
SUFFIXES = whole.PATCH_SUFFIXES

_NAME = re.compile(r"(\d{4})-.+\.patch")
_EXPORTED = b"From " + b"0" * 40


@dataclass(frozen=True)
class PatchFile:
    name: str
    data: bytes
    # Whether it is a leader's, and so was written for another release; see following.py.
    inherited: bool = False

    @property
    def slug(self) -> str:
        return self.name[5:].removesuffix(".patch")

    @property
    def saved_with_crlf(self) -> bool:
        return files.as_utf8(self.data).partition(b"\n")[0].endswith(b"\r")

    @property
    def exported(self) -> bool:
        """Whether `export` wrote it, and not a plain `git format-patch` or another tool."""
        return self.mail.startswith(_EXPORTED) and not re.search(
            rb"^Subject: \[PATCH.*^-- \n", self.mail, re.MULTILINE | re.DOTALL
        )

    @property
    def mail(self) -> bytes:
        """The mailbox as git wrote it, before an editor added a BOM or CRLF."""
        data = files.as_utf8(self.data)
        data = data.replace(b"\r\n", b"\n") if self.saved_with_crlf else data
        return data if data.endswith(b"\n") else data + b"\n"


def file_name(number: int, subject: str) -> str:
    return f"{number:04d}-{slug(subject)}.patch"


def slug(subject: str) -> str:
    """A subject without its tags, as a name that is safe for a file or a branch."""
    title = re.sub(r"^(\s*\[[^]]*\])+|'", "", subject).lower()
    name = "-".join(re.findall(r"[a-z0-9]+", title))
    if len(name) > 60:
        name = name[:61].rpartition("-")[0] or name[:60]
    return name or "change"


def _patch_like(folder: Path) -> dict[str, Path]:
    """Return every file that looks like a patch, by name. None may be left out in silence."""
    others = {
        path.name: path
        for path in folder.glob("[!.]*")
        if path.suffix != ".patch"
        and (path.name.lower().endswith(SUFFIXES) or re.fullmatch(r"\d{4}-[^.~]+", path.name))
        and path.is_file()
    }
    found = journal.current(folder) | others
    return {name: found[name] for name in sorted(found) if name != whole.RECORD}


def by_name(folder: Path) -> dict[str, PatchFile]:
    return {name: _read(path) for name, path in _patch_like(folder).items()}


def foreign(folder: Path) -> list[Path]:
    """Return the patches in a pin's folder that `export` did not write under that name."""
    return [
        path
        for name, path in _patch_like(folder).items()
        if not (_NAME.fullmatch(name) and _read(path).exported)
    ]


def import_hint(folder: Path) -> str:
    """Return the command that brings in the foreign patches of a pin's folder, if it has any."""
    paths = foreign(folder)
    command = hints.command("import", files=paths[0] if len(paths) == 1 else folder)
    return f"To bring in a patch from elsewhere, run {command}." if paths else ""


def _read(path: Path) -> PatchFile:
    return PatchFile(path.name, files.read_bytes(path, MAX_PATCH_BYTES))


def load(folder: Path) -> list[PatchFile]:
    """Return the series in order. Its numbers must run from 0001 with no gap and no duplicate."""
    patches: list[PatchFile] = []
    for expected, path in enumerate(_patch_like(folder).values(), start=1):
        named = _NAME.fullmatch(path.name)
        if not named or not int(named[1]):
            problem = "is not named NNNN-slug.patch, from 0001"
        elif int(named[1]) < expected:
            problem = f"has the same number as {patches[-1].name}"
        elif int(named[1]) > expected:
            problem = f"follows a gap: there is no patch {expected:04d}"
        else:
            patches.append(_read(path))
            continue
        rename = "Rename the files so that their numbers run 0001, 0002, ... in order."
        raise SeriesError(f"{path} {problem}", import_hint(folder) or rename)
    return patches


def digest(patches: Sequence[PatchFile]) -> str:
    return files.digest(*(patch.mail for patch in patches))


def store(
    folder: Path, patches: Sequence[PatchFile], replacing: Sequence[PatchFile] | None = None
) -> None:
    """Replace the series. A file that is no longer as in `replacing` was edited, and is kept.

    A follower's record is stored as one of its `patches`, so that the two always agree.
    """
    journal.finish(folder)
    old = map(_read, journal.current(folder).values()) if replacing is None else replacing
    journal.begin(folder, {p.name: p.data for p in patches}, {p.name: p.data for p in old})
    journal.finish(folder)


def finish_storing(folder: Path) -> None:
    journal.finish(folder)


def select(choice: str | None, total: int) -> list[int]:
    """Return the patch numbers in a choice such as "2" or "2,5"; all of them for no choice."""
    if choice is None:
        return list(range(1, total + 1))
    parts = [part.strip() for part in choice.split(",")]
    if not all(re.fullmatch(r"[0-9]{1,9}", part) and 1 <= int(part) <= total for part in parts):
        raise UsageError(
            f"{hints.option('patch', choice)} names no patch of this series, which has {total}",
            f"Give a number, or several with commas; {hints.command('status')} lists them.",
        )
    return sorted({int(part) for part in parts})
