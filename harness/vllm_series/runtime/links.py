"""Built files are linked into a tree, as an editable install would put them, and git-ignored."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from vllm_series.system import files

_BEGIN, _END = "# vllm-series: links to built files", "# vllm-series: end"
_BLOCK = re.compile(rf"{_BEGIN}\n(.*?){_END}\n", re.DOTALL)


def _exclude_file(tree: Path) -> Path:
    return tree / ".git" / "info" / "exclude"


def _excludes(tree: Path) -> str:
    path = _exclude_file(tree)
    return path.read_text() if path.exists() else ""


def listed(tree: Path) -> list[str]:
    """The paths in `tree` that are our links."""
    block = _BLOCK.search(_excludes(tree))
    names = [line[1:] for line in block[1].splitlines()] if block else []
    return [name for name in names if (tree / name).is_symlink()]


def _missing(tree: Path, layer: Path, folder: str, ours: set[str]) -> Iterator[str]:
    """The topmost paths of `layer` that the tree's own files do not have."""
    for entry in sorted((layer / folder).iterdir()):
        name = f"{folder}/{entry.name}"
        if entry.name == "__pycache__":
            continue
        if name in ours or not (tree / name).exists():
            yield name
        elif entry.is_dir():
            yield from _missing(tree, layer, name, ours)


def link(tree: Path, layers: Sequence[Path]) -> None:
    """Make the links in `tree` exactly those that `layers` call for."""
    old = set(listed(tree))
    new = {name: layer / name for layer in layers for name in _missing(tree, layer, "vllm", old)}
    if new == {name: (tree / name).readlink() for name in old}:
        return
    for name in old:
        (tree / name).unlink()
    block = "".join(f"{line}\n" for line in (_BEGIN, *(f"/{name}" for name in new), _END))
    files.write(_exclude_file(tree), block + _BLOCK.sub("", _excludes(tree)))
    for name, target in new.items():
        (tree / name).symlink_to(target)
