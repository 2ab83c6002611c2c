"""The `clean` command. It keeps the shared cache, backups, pull requests and stopped rebases."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from vllm_series.pins.project import Project
from vllm_series.series.checkout import apply, backup
from vllm_series.series.checkout.state import Checkout, hidden_work_in, uncommitted_in
from vllm_series.system import console, files, hints
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import Git

_REMADE = (
    "base",
    "bench",
    "changes",
    "eval-model",
    "fetch",
    "inputs",
    "prove",
    "report",
    "serve",
    "trees",
)


@dataclass(frozen=True)
class Cleaned:
    # The user's work for which the checkout was kept or moved, a line for each kind.
    work: list[str]
    moved_to: Path | None = None


def remove(project: Project, *, force: bool) -> Cleaned:
    """Remove what can be made again. A checkout with work is kept or, with `force`, moved."""
    with project.locked():
        apply.save_edited_base(project)
        for name in _REMADE:
            files.remove(project.work / name)
        files.remove_abandoned()
        checkout = Checkout(project)
        work = _all_work(checkout) if checkout.exists else []
        if checkout.exists and not work:
            work = _remove_unless_just_used(checkout)
        moved_to = backup.move_aside(project, checkout.path) if work and force else None
        return Cleaned(work, moved_to)


def _remove_unless_just_used(checkout: Checkout) -> list[str]:
    """Move the checkout aside, so that no editor can write to it, and check it again for work.

    It is put back if it has any, and otherwise removed.
    """
    head = checkout.synced.tip
    moved = Git(backup.move_aside(checkout.project, checkout.path))
    work = uncommitted_in(moved) + hidden_work_in(moved)
    if moved.resolve("HEAD") != head:
        work.append("a commit that was just made")
    if work:
        moved.path.rename(checkout.path)
    else:
        files.remove(moved.path)
    with suppress(OSError):
        moved.path.parent.rmdir()
    return work


def _all_work(checkout: Checkout) -> list[str]:
    """List all that removing the checkout would lose, which is more than a refresh overwrites."""
    try:
        return checkout.work() + hidden_work_in(checkout.git)
    except SeriesError:
        return ["files that vllm-series cannot read as a checkout"]


def show(project: Project, found: Cleaned) -> None:
    if found.moved_to:
        console.out(
            f"Cleaned {project.work}. The checkout and its work are now in {found.moved_to}"
        )
    elif found.work:
        work = console.bullets(found.work)
        console.out(f"Kept {project.checkout}, which holds work of yours:{work}")
        console.out(f"{hints.command('clean', force=True)} moves it to a backup folder.")
    else:
        console.out(f"Cleaned {project.work}")
