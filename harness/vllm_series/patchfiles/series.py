"""The patch files of a pin, as data."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vllm_series.system import files, hints
from vllm_series.system.errors import SeriesError, UsageError

MAX_PATCH_BYTES = 64 * files.MIB

_NAME = re.compile(r"(\d{4})-.+\.patch")
# A complete new series. While it exists, it is the truth and the files beside it are not.
_JOURNAL = ".export"


@dataclass(frozen=True)
class PatchFile:
    name: str
    data: bytes

    @property
    def slug(self) -> str:
        return self.name[5:].removesuffix(".patch")

    @property
    def saved_with_crlf(self) -> bool:
        return self.data.partition(b"\n")[0].endswith(b"\r")

    @property
    def mail(self) -> bytes:
        """The mailbox as git wrote it, before an editor added a BOM or CRLF."""
        data = self.data.removeprefix(codecs.BOM_UTF8)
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


def _paths(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.patch") if not path.name.startswith("."))


def load(folder: Path) -> list[PatchFile]:
    """The series in order. Its numbers must run from 0001 with no gap and no duplicate."""
    patches: list[PatchFile] = []
    source = folder / _JOURNAL if (folder / _JOURNAL).is_dir() else folder
    for expected, path in enumerate(_paths(source), start=1):
        named = _NAME.fullmatch(path.name)
        hint = "Rename the files so that their numbers run 0001, 0002, ... in order."
        if not named:
            raise SeriesError(f"{path} is not named NNNN-slug.patch", hint)
        if patches and int(named[1]) < expected:
            raise SeriesError(f"{path} has the same number as {patches[-1].name}", hint)
        if int(named[1]) != expected:
            raise SeriesError(f"{path} follows a gap: there is no patch {expected:04d}", hint)
        patches.append(PatchFile(path.name, files.read_bytes(path, MAX_PATCH_BYTES)))
    return patches


def digest(patches: Sequence[PatchFile]) -> str:
    return files.digest(*(patch.mail for patch in patches))


def store(folder: Path, patches: Sequence[PatchFile]) -> None:
    """Replace the series. After a kill, `load` gives either the old one or the new, whole."""
    finish_storing(folder)
    with files.staged(folder / _JOURNAL) as stage:
        for patch in patches:
            (stage / patch.name).write_bytes(patch.data)
    finish_storing(folder)


def finish_storing(folder: Path) -> None:
    journal = folder / _JOURNAL
    if not journal.is_dir():
        return
    for path in _paths(journal):
        target, data = folder / path.name, path.read_bytes()
        if not target.exists() or target.read_bytes() != data:
            files.write(target, data)
    for path in _paths(folder):
        if not (journal / path.name).exists():
            path.unlink()
    files.remove(journal)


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
