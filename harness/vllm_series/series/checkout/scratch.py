"""Trees of the harness's own, in which commits are built and tested."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vllm_series.series.checkout import base
from vllm_series.series.checkout.state import ignored_in
from vllm_series.system import files
from vllm_series.system.git import Git

_MARK = ".git/vllm-series-scratch"
_LONG_AGO = 10**9


@contextmanager
def tree(source: Git, path: Path, *, keep: bool = False) -> Iterator[Git]:
    """Yield a clone of `source` at `path`, which only the caller may be using. See `switch`.

    With `keep` it stays for the next run, which reuses its bytecode. Otherwise it is removed.
    """
    if not (keep and path.exists()) or any((path / ".git").glob("*.lock")):
        with files.staged(path) as stage:
            source.clone(stage, "--no-tags", *(() if keep else ("--shared",)))
    clone = Git(path)
    (path / _MARK).touch()
    if keep:
        clone.take_objects(source)
    if release := source.resolve(base.TAG):
        clone("update-ref", base.TAG, release)
    try:
        yield clone
    finally:
        if not keep:
            files.remove(path)


def keep_only(clone: Git, *patterns: str) -> None:
    """Let later checkouts write only the files that match, since writing a whole tree is slow."""
    clone("config", "core.sparseCheckout", "true")
    files.write(clone.path / ".git/info/sparse-checkout", "\n".join(["!/*", *patterns]) + "\n")


def switch(clone: Git, commit: str) -> None:
    """Make a scratch tree hold exactly `commit`, with nothing that an earlier test left behind."""
    clone("checkout", "-q", "--force", "--detach", commit)
    clone("clean", "-q", "-d", "--force")
    for name in ignored_in(clone):
        (clone.path / name).unlink()


def date_by_content(clone: Git) -> None:
    """Give each changed Python file in a scratch tree a time that depends on its content.

    Python trusts bytecode whose source has the same size and the same second. Two versions of a
    file can have both here, and the first would then run in place of the second.
    """
    if not (clone.path / _MARK).exists():
        return
    for name in clone.names("diff", "--name-only", "--diff-filter=d", base.TAG, "--", "*.py"):
        path = clone.path / name
        if not path.is_symlink():
            stamp = _LONG_AGO + zlib.crc32(path.read_bytes()) % 2**29
            os.utime(path, (stamp, stamp))
