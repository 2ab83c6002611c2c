"""`make clean`. It leaves the shared cache, backups, pull requests and unfinished rebases."""

from pathlib import Path

from vllm_series.checkout import backup, base
from vllm_series.checkout.state import BRANCH, Checkout
from vllm_series.pins.project import Project
from vllm_series.runtime import links
from vllm_series.system import console, files
from vllm_series.system.errors import SeriesError

_REMADE = ("base", "bench", "eval-model", "prove", "report", "trees")
_CACHES = ("__pycache__", ".hypothesis", ".mypy_cache", ".pytest_cache", ".ruff_cache")


def clean(project: Project, *, force: bool) -> None:
    with project.locked():
        for name in _REMADE:
            files.remove(project.work / name)
        checkout = Checkout(project)
        work = _all_work(checkout) if checkout.exists else []
        if not work:
            files.remove(checkout.path)
            print(f"Cleaned {project.work}")
        elif force:
            saved = backup.move_aside(project, checkout.path)
            print(f"Cleaned {project.work}; the checkout and its work are now in {saved}")
        else:
            print(f"Kept {checkout.path}, which holds work of yours:{console.bullets(work)}")
            print("`make clean FORCE=1` moves it to a backup folder.")


def _all_work(checkout: Checkout) -> list[str]:
    """Removing the checkout would lose more than a refresh does."""
    try:
        found = checkout.work()
    except SeriesError:
        return ["files that vllm-series cannot read as a checkout"]
    repo = checkout.git
    refs = set(repo("for-each-ref", "--format=%(refname)").split())
    refs -= {base.TAG, f"refs/heads/{BRANCH}"}
    ours = links.listed(checkout.path)
    ignored = [
        name
        for name in repo.names("ls-files", "--others", "--ignored", "--exclude-standard")
        if name not in ours and not set(Path(name).parts) & set(_CACHES)
    ]
    worktrees = [path.name for path in (checkout.path / ".git").glob("worktrees/*")]
    kinds = (
        ("stashes or refs", sorted(refs)),
        ("ignored files", ignored),
        ("worktrees", worktrees),
    )
    return found + [f"{label}: {console.some(names)}" for label, names in kinds if names]
