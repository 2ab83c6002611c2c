"""Putting built files into a tree, where an editable install would put them.

Each tree has its own copy of them, inside its .git folder, and git-ignored links to that copy. So
an edit through a link cannot reach the shared cache, and the next build sets it aside.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from vllm_series.series.checkout import backup, built_links
from vllm_series.system import console, files, process
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import Git

_COPIES = ".git/vllm-series-built"
_STAMPS = "stamps"


def _stamps(copy: Path) -> set[str]:
    """Return a line for each file, which changes when the file does."""
    stats = {path: path.stat() for path in files.files_under(copy, ["vllm"])}
    return {f"{s.st_size} {s.st_mtime_ns} {p.relative_to(copy)}" for p, s in stats.items()}


def edited(tree: Path) -> list[Path]:
    """Return the built files in `tree` that someone has changed or added to."""
    found: list[Path] = []
    for record in (tree / _COPIES).glob(f"[!.]*/{_STAMPS}"):
        changed = _stamps(record.parent) - set(record.read_text().splitlines())
        found += [record.parent / line.split(" ", 2)[2] for line in sorted(changed)]
    return found


def _set_aside_edits(tree: Path) -> None:
    if paths := edited(tree):
        folder = tree / ".git" / "vllm-series-edited" / backup.stamp()
        for path in paths:
            os.renames(path, folder / path.relative_to(tree / _COPIES))
        names = console.some([path.name for path in paths])
        console.warn(f"built files cannot be edited. Your version of {names} is now in {folder}")


def _own_copy(tree: Path, layer: Path) -> Path:
    copy = tree / _COPIES / layer.name
    record = copy / _STAMPS
    if not record.exists() or set(record.read_text().splitlines()) != _stamps(copy):
        with files.staged(copy) as stage:
            process.run(["cp", "-a", "--reflink=auto", layer / "vllm", stage])
            (stage / _STAMPS).write_text("\n".join(_stamps(stage)))
    return copy


def _places(tree: Path, layer: Path, folder: str, ours: set[str]) -> Iterator[tuple[str, bool]]:
    """Yield each topmost path of `layer` that the tree lacks, or has as a file: (path, lacks)."""
    for entry in sorted((layer / folder).iterdir()):
        name = f"{folder}/{entry.name}"
        if entry.name == "__pycache__":
            continue
        if name in ours or not (tree / name).exists():
            yield name, True
        elif entry.is_dir():
            yield from _places(tree, layer, name, ours)
        else:
            yield name, False


def _refuse_hidden_rivals(tree: Path, taken: Sequence[str]) -> None:
    """An ignored file in a built file's place would be used instead, and git would not show it."""
    if taken and (hidden := Git(tree).run("check-ignore", "--", *taken, check=False).stdout):
        names = console.some(hidden.decode(errors="replace").splitlines())
        raise SeriesError(
            f"{tree} has its own {names}, where a built file belongs",
            "Move it out of the tree, then run this again.",
        )


def link(tree: Path, layers: Sequence[Path]) -> None:
    """Make the links in `tree` exactly those that `layers`, folders in the cache, call for."""
    _set_aside_edits(tree)
    copies = [_own_copy(tree, layer) for layer in layers]
    old = set(built_links.listed(tree))
    places = [(copy, *place) for copy in copies for place in _places(tree, copy, "vllm", old)]
    _refuse_hidden_rivals(tree, [name for _, name, lacking in places if not lacking])
    new = {name: copy / name for copy, name, lacking in places if lacking}
    if new != {name: (tree / name).readlink() for name in old}:
        for name in old:
            (tree / name).unlink()
        built_links.record(tree, new)
        for name, target in new.items():
            (tree / name).symlink_to(target)
    for unused in set((tree / _COPIES).glob("[!.]*")) - set(copies):
        files.remove(unused)
