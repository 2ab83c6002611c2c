"""The `clean` command. It keeps the shared cache, backups, pull requests and stopped rebases."""

from dataclasses import dataclass
from pathlib import Path

from vllm_series.checkout import backup, base
from vllm_series.checkout.state import BRANCH, Checkout, ignored_in
from vllm_series.pins.project import Project
from vllm_series.system import console, files
from vllm_series.system.errors import SeriesError

_REMADE = ("base", "bench", "eval-model", "prove", "report", "serve", "trees")


@dataclass(frozen=True)
class Cleaned:
    # The user's work for which the checkout was kept or moved, a line for each kind.
    work: list[str]
    moved_to: Path | None = None


def remove(project: Project, *, force: bool) -> Cleaned:
    """Remove what can be made again. A checkout with work is kept or, with `force`, moved."""
    with project.locked():
        for name in _REMADE:
            files.remove(project.work / name)
        checkout = Checkout(project)
        work = _all_work(checkout) if checkout.exists else []
        if not work:
            files.remove(checkout.path)
        moved_to = backup.move_aside(project, checkout.path) if work and force else None
        return Cleaned(work, moved_to)


def _all_work(checkout: Checkout) -> list[str]:
    """List all that removing the checkout would lose, which is more than a refresh overwrites."""
    try:
        found = checkout.work()
    except SeriesError:
        return ["files that vllm-series cannot read as a checkout"]
    repo = checkout.git
    refs = set(repo("for-each-ref", "--format=%(refname)").split())
    refs -= {base.TAG, f"refs/heads/{BRANCH}"}
    ignored = ignored_in(repo)
    worktrees = [path.name for path in (checkout.path / ".git").glob("worktrees/*")]
    kinds = (
        ("stashes or refs", sorted(refs)),
        ("ignored files", ignored),
        ("worktrees", worktrees),
    )
    return found + [f"{label}: {console.some(names)}" for label, names in kinds if names]
