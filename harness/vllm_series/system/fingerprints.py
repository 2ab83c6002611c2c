"""Keys for the content of many files, such as all of an environment's packages.

A file is read again only if its size, its times or its inode have changed, as git does it.
"""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from vllm_series.system import cache, files

# A second write this soon after the first may leave a file's times as they were.
_SETTLING_NS = 2 * 10**9

# For each path: its size, inode, time of writing and time of change, and then its hash.
_Hashes = dict[bytes, tuple[tuple[int, int, int, int], str]]


@dataclass(frozen=True)
class Fingerprint:
    content: str
    # It also differs if a file was changed and then put back.
    writes: str


def _walk(root: Path, wanted: Callable[[str], bool]) -> Iterator[str]:
    if root.is_file():
        yield str(root)
    for folder, folders, names in os.walk(root):
        folders[:] = sorted(name for name in folders if name not in ("__pycache__", ".git"))
        yield from filter(wanted, (f"{folder}/{name}" for name in sorted(names)))


def _of_one(root: Path, wanted: Callable[[str], bool]) -> Fingerprint:
    memory = cache.root() / "hashes" / files.digest(str(root))
    known: _Hashes = {}
    with suppress(OSError, msgspec.MsgspecError):
        known = msgspec.msgpack.decode(memory.read_bytes(), type=_Hashes)
    settled: _Hashes = {}
    contents = []
    writes = []
    for path in _walk(root, wanted):
        name = os.fsencode(path.removeprefix(str(root)))
        with suppress(FileNotFoundError):  # A link to nothing, or a file that has just gone.
            stat = os.stat(path)  # noqa: PTH116
            stamp = (stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns)
            old_stamp, content = known.get(name, (None, ""))
            if stamp != old_stamp:
                content = files.sha256(Path(path))
            if time.time_ns() - stat.st_ctime_ns > _SETTLING_NS:
                settled[name] = (stamp, content)
            contents.append(name + content.encode())
            # Not the time of change: a new hard link sets that, and uv makes those.
            writes.append(stamp[:3])
    if settled != known:
        with files.locked(memory.with_suffix(".lock"), quiet=True):
            files.write(memory, msgspec.msgpack.encode(settled))
    return Fingerprint(files.digest(b"\0".join(contents)), files.digest(repr(writes)))


def of(roots: Sequence[Path], wanted: Callable[[str], bool] = lambda _: True) -> Fingerprint:
    """Return the fingerprint of these files, and of the `wanted` ones in these folders."""
    parts = [_of_one(root, wanted) for root in roots]
    content = files.digest(*(part.content for part in parts))
    return Fingerprint(content, files.digest(*(part.writes for part in parts)))
