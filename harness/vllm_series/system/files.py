"""File operations that a kill or a full disk cannot leave half done."""

import codecs
import errno
import fcntl
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from vllm_series.system import console
from vllm_series.system.errors import SeriesError, UsageError

if TYPE_CHECKING:
    from filelock import BaseFileLock

MIB = 2**20
GIB = 2**30
_TEMPORARY = "vllm-series-tmp-"


def digest(*parts: str | bytes) -> str:
    """Return a short key that changes whenever any part does."""
    total = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogateescape") if isinstance(part, str) else part
        total.update(b"%d:%s" % (len(data), data))
    return total.hexdigest()[:16]


def sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def files_under(root: Path, names: Iterable[str] = (".",)) -> list[Path]:
    """Return the files at or under each of `names`, sorted, without Python's bytecode."""
    found = (path for name in names for path in (root / name, *(root / name).rglob("*")))
    return sorted(path for path in found if path.is_file() and "__pycache__" not in path.parts)


def digest_files(root: Path, names: Iterable[str] = (".",)) -> str:
    return digest(*(f"{p.relative_to(root)} {sha256(p)}" for p in files_under(root, names)))


def read_bytes(path: Path, limit: int) -> bytes:
    if path.stat().st_size > limit:
        raise SeriesError(f"{path} is larger than the limit of {limit // MIB} MiB")
    return path.read_bytes()


def as_utf8(data: bytes) -> bytes:
    """Take off a BOM, and undo the UTF-16 that PowerShell's `>` writes."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        with suppress(UnicodeError):
            return data.decode("utf-16").encode()
    return data.removeprefix(codecs.BOM_UTF8)


def read_text(path: Path, limit: int = MIB) -> str:
    """Read text as editors save it: UTF-8 or UTF-16, with or without a BOM, with any line ends."""
    data = as_utf8(read_bytes(path, limit))
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SeriesError(f"{path}, line {line}: not UTF-8", "Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write(path: Path, data: str | bytes) -> None:
    """Replace `path` in one step, so that a reader sees the old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(data.encode(errors="replace") if isinstance(data, str) else data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove(path: Path) -> None:
    """Remove a folder. Rename it first, so that an interruption leaves no partial folder."""
    doomed = path.with_name(f".{path.name}.removed")
    shutil.rmtree(doomed, ignore_errors=True)
    if path.exists():
        path.rename(doomed)
        shutil.rmtree(doomed)


@contextmanager
def temporary() -> Iterator[Path]:
    """Yield a new folder that only this user can open, and remove it afterwards."""
    with tempfile.TemporaryDirectory(prefix=_TEMPORARY) as folder:
        held = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(held, fcntl.LOCK_SH)  # The system releases it if we die.
            yield Path(folder)
        finally:
            os.close(held)


def remove_abandoned() -> int:
    """Remove the temporary folders that killed runs of this user have left. Return their number."""
    count = 0
    for folder in Path(tempfile.gettempdir()).glob(f"{_TEMPORARY}????????"):
        with suppress(OSError):  # It is in use, or it has just gone.
            held = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                found = os.fstat(held)
                # A run locks its folder just after making it.
                if found.st_uid == os.geteuid() and time.time() - found.st_mtime > 1:
                    fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder)
                    count += 1
            finally:
                os.close(held)
    return count


@contextmanager
def scratch(path: Path) -> Iterator[Path]:
    """Yield an empty folder, and remove it afterwards. The caller must hold a lock over `path`."""
    remove(path)
    path.mkdir(parents=True)
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a folder to fill, which replaces `target` only if the block succeeds."""
    with scratch(target.with_name(f".{target.name.lstrip('.')}.partial")) as stage:
        yield stage
        remove(target)
        stage.rename(target)


@cache
def _lock(path: Path) -> "BaseFileLock":
    from filelock import FileLock

    return FileLock(path)


@contextmanager
def locked(path: Path, *, quiet: bool = False) -> Iterator[None]:
    """Hold a re-entrant lock that the system releases if we die."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = _lock(path)
    try:
        lock.acquire(timeout=0)
    except TimeoutError:
        if not quiet:
            console.say(f"Waiting for another run, which holds {path}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def existing(path: Path) -> Path:
    """Return `path`, or the nearest folder above it that exists."""
    return next(folder for folder in (path, *path.parents) if folder.exists())


def require_disk(path: Path, gib: float, purpose: str) -> None:
    free = shutil.disk_usage(existing(path)).free / GIB
    if free < gib:
        raise UsageError(
            f"{purpose} needs {gib:g} GiB of free disk, and {existing(path)} has {free:.1f}",
            "Free some space, or point XDG_CACHE_HOME at a larger disk.",
        )


def require_room(*paths: Path) -> None:
    """Raise if a disk is full, since whatever has just been written to it may be cut short."""
    for folder in map(existing, paths):
        if shutil.disk_usage(folder).free < MIB:
            raise OSError(errno.ENOSPC, f"the disk that holds {folder} is full")
