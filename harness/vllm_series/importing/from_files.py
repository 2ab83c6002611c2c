"""`import --files`: a patch file, a folder of them or a quilt series, as commits."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from vllm_series.importing import foreign, from_fork
from vllm_series.importing.committing import CommitChain
from vllm_series.importing.foreign import Source
from vllm_series.pins.project import Project
from vllm_series.series import patch_files, trailers
from vllm_series.series.checkout import backup
from vllm_series.system import console
from vllm_series.system.errors import SeriesError


@dataclass(frozen=True)
class Imported:
    # What was done to each patch, by its file's name.
    notes: list[tuple[str, list[str]]]
    commits: int
    # Patches beside the set's that are not part of it.
    left_out: list[str]


def run(
    project: Project, path: Path, *, fuzz: bool = False, drop: str = "", backport: bool = False
) -> Imported:
    """Add every patch to the checkout, or none."""
    with project.locked(), _sources(project, path) as (sources, left_out):
        checkout = from_fork.ready_checkout(project)
        head = checkout.git("rev-parse", "HEAD")
        paths = from_fork.Dropped(project, drop)
        notes = []
        with checkout.git.neutral() as scratch:
            builder = CommitChain(scratch, head, fuzz, paths.matches)
            for source in sources:
                patches = foreign.read(scratch, source)
                if not patches:
                    notes.append((source.path.name, ["a cover letter; left out"]))
                for patch in map(_as_backport, patches) if backport else patches:
                    try:
                        notes.append((patch.label, builder.add(patch)))
                    except SeriesError as error:
                        hint = f"Nothing was imported. {error.hint}".strip()
                        raise SeriesError(f"{patch.label}: {error}", hint) from None
        paths.require_all_used()
        return Imported(notes, from_fork.add(checkout, head, builder.tip), left_out)


def _as_backport(patch: foreign.Patch) -> foreign.Patch:
    message = trailers.as_backport(patch.message, patch.origin)
    note = f"marked as {trailers.status(message)}"
    if not trailers.status(message).detail:
        note = "warning: it names no commit or pull request, so `rebase` can go only by its lines"
    return replace(patch, message=message, notes=[*patch.notes, note])


@contextmanager
def _sources(project: Project, path: Path) -> Iterator[tuple[Sequence[Source], list[str]]]:
    """Find the files. Those that were dropped into the pin's folder move among the backups."""
    folder = project.pin.folder
    strays = patch_files.foreign(folder) if folder in (path, path.parent) else []
    if path.is_dir() and strays:
        sources = foreign.in_natural_order(strays)
        left_out = list[str]()
    else:
        sources, left_out = foreign.find(path)
    if sum(map(foreign.count, sources)) > from_fork.MAX_COMMITS + 1:  # One may be a cover letter.
        raise SeriesError(f"{path} holds more than the limit of {from_fork.MAX_COMMITS} patches")
    if not (strays := [source.path for source in sources if source.path in strays]):
        yield sources, left_out
        return
    saved = backup.new_folder(project, "imported")
    moved = {stray: Path(shutil.move(stray, saved)) for stray in strays}
    try:
        yield [replace(s, path=moved.get(s.path, s.path)) for s in sources], left_out
    except BaseException:
        for stray, copy in moved.items():
            shutil.move(copy, stray)
        saved.rmdir()
        raise
    console.say(f"Moved {console.count(len(moved), 'file')} from {folder} to {saved}")


def show(found: Imported) -> None:
    for name, notes in found.notes:
        console.out(f"{name}{console.bullets(notes)}")
    if found.left_out:
        console.warn(f"not part of the set, so left out: {console.some(found.left_out, 20)}")
