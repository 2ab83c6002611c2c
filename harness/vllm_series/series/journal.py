"""Replacing a folder's patch files so that neither a kill nor an edit at that moment loses any.

The new files are first written whole into a hidden folder, the journal, with the hashes of the
files that they replace. While it exists, it says what the series is.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Final, Literal

import msgspec

from vllm_series.pins import whole
from vllm_series.system import console, files, formats

NAME = ".export"
FORMAT: Final = 1
_RECORD = "replaces.json"


class _Replaced(msgspec.Struct):
    format: Literal[1]
    digests: dict[str, str]


def _patches(folder: Path) -> dict[str, Path]:
    paths = (*folder.glob("*.patch"), *folder.glob(whole.RECORD))
    return {path.name: path for path in paths if not path.name.startswith(".")}


def _edited(folder: Path) -> dict[str, Path]:
    """Return the patch files that someone has changed or added since the journal was begun."""
    journal = folder / NAME
    new = _patches(journal)
    record = journal / _RECORD
    old = formats.load(record, _Replaced, newest=FORMAT).digests if record.exists() else None

    def is_edited(name: str, path: Path) -> bool:
        data = path.read_bytes()
        if name in new and data == new[name].read_bytes():
            return False
        if old is None:  # The first release kept no hashes.
            return path.stat().st_mtime_ns > journal.stat().st_mtime_ns
        return old.get(name) != files.digest(data)

    return {name: path for name, path in _patches(folder).items() if is_edited(name, path)}


def current(folder: Path) -> dict[str, Path]:
    """Return, by name, where each file of the series is now. An edit wins over the journal."""
    if not (folder / NAME).is_dir():
        return _patches(folder)
    new = _patches(folder / NAME)
    taken = {name[:5] for name in new}
    return new | {n: p for n, p in _edited(folder).items() if n in new or n[:5] not in taken}


def begin(folder: Path, new: Mapping[str, bytes], old: Mapping[str, bytes]) -> None:
    with files.staged(folder / NAME) as stage:
        for name, data in new.items():
            (stage / name).write_bytes(data)
        digests = {name: files.digest(data) for name, data in old.items()}
        formats.save(stage / _RECORD, _Replaced(FORMAT, digests))


def finish(folder: Path) -> None:
    if not (folder / NAME).is_dir():
        return
    wanted = current(folder)
    edited = _edited(folder)
    for name, path in _patches(folder).items():
        if name in edited and name not in wanted:
            kept = path.with_name(f"{name}.{files.digest(path.read_bytes())[:7]}.kept")
            console.warn(f"{path} changed during an export; it is now {path.rename(kept)}")
        elif name in edited:
            console.warn(f"{path} changed during an export, and was left as it is")
        elif name not in wanted:
            path.unlink()
    for name, source in wanted.items():
        target = folder / name
        data = source.read_bytes()
        if not target.exists() or target.read_bytes() != data:
            files.write(target, data)
    files.remove(folder / NAME)
