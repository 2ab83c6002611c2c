"""Trees of the harness's own, in which commits are tried one after another."""

import os
import zlib

from vllm_series.system.git import Git

_MARK = ".git/vllm-series-scratch"
_LONG_AGO = 10**9


def mark(tree: Git) -> None:
    (tree.path / _MARK).touch()


def date_by_content(tree: Git) -> None:
    """Give each changed Python file in a scratch tree a time that depends on its content.

    Python trusts bytecode whose source has the same size and the same second. Two versions of a
    file can have both here, and the first would then run in place of the second.
    """
    if (tree.path / _MARK).exists():
        for name in tree.names(
            "diff", "--name-only", "--diff-filter=d", "refs/tags/base", "--", "*.py"
        ):
            path = tree.path / name
            if not path.is_symlink():
                stamp = _LONG_AGO + zlib.crc32(path.read_bytes()) % 2**29
                os.utime(path, (stamp, stamp))
