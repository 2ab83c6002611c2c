"""The list of a tree's links to built files. It is kept in .git/info/exclude, which hides them."""

import re
from collections.abc import Iterable
from pathlib import Path

from vllm_series.system import files

_BEGIN, _END = "# vllm-series: links to built files", "# vllm-series: end"
_BLOCK = re.compile(rf"{_BEGIN}\n(.*?){_END}\n", re.DOTALL)


def _excludes(tree: Path) -> tuple[Path, str]:
    path = tree / ".git" / "info" / "exclude"
    return path, path.read_text() if path.exists() else ""


def recorded(tree: Path) -> list[str]:
    block = _BLOCK.search(_excludes(tree)[1])
    return [line[1:] for line in block[1].splitlines()] if block else []


def listed(tree: Path) -> list[str]:
    """Return the recorded paths that are still links."""
    return [name for name in recorded(tree) if (tree / name).is_symlink()]


def record(tree: Path, names: Iterable[str]) -> None:
    path, text = _excludes(tree)
    block = "".join(f"{line}\n" for line in (_BEGIN, *(f"/{name}" for name in names), _END))
    files.write(path, block + _BLOCK.sub("", text))
