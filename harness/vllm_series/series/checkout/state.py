"""What a checkout holds, and how that differs from the patch files."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Final, Literal

import msgspec

from vllm_series.pins.project import Project
from vllm_series.series import following, patch_files
from vllm_series.series.checkout import built_links
from vllm_series.system import console, formats, hints
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import PLACEHOLDER_EMAIL, Commit, Git

BRANCH = "patched"
FORMAT: Final = 1

_CACHES = frozenset(("__pycache__", ".hypothesis", ".mypy_cache", ".pytest_cache", ".ruff_cache"))

# What git keeps in .git while an operation is under way.
OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick",
    "MERGE_HEAD": "merge",
    "BISECT_LOG": "bisect",
}


class Synced(msgspec.Struct, frozen=True):
    """The last moment at which the checkout and the patch files agreed."""

    format: Literal[1]
    base_key: str
    base: str
    series: str
    tip: str
    # The commit that the harness is checking out, so that the next run can finish the job.
    switching: str = ""


@dataclass(frozen=True)
class Checkout:
    project: Project

    @property
    def path(self) -> Path:
        return self.project.checkout

    @cached_property
    def git(self) -> Git:
        return Git(self.path)

    @property
    def exists(self) -> bool:
        return self.path.exists() and any(self.path.iterdir())

    @property
    def synced(self) -> Synced:
        record = record_of(self.path)
        if not record.exists():
            raise SeriesError(
                f"{self.path} is not a checkout made by vllm-series",
                f"Move it out of the way, then run {hints.command('apply')}.",
            )
        return formats.load(record, Synced, newest=FORMAT)

    def record(self, synced: Synced) -> None:
        formats.save(record_of(self.path), synced)

    def commits(self) -> list[Commit]:
        """Return the commits after `base`, oldest first."""
        return self.git.commits(f"{self.synced.base}..HEAD")

    def operation(self) -> str | None:
        return operation_in(self.git)

    def on_branch(self) -> bool:
        return self.git("branch", "--show-current") == BRANCH

    def series_changed(self) -> bool:
        """Whether the pin's folder has changed since the checkout last agreed with it."""
        pin = self.project.pin
        synced = self.synced
        current = (pin.base_key, patch_files.digest(following.load(pin)))
        return (synced.base_key, synced.series) != current

    def uncommitted(self) -> list[str]:
        return uncommitted_in(self.git)

    def work(self) -> list[str]:
        """The user's work that a refresh would overwrite, a line for each kind."""
        found = []
        if operation := self.operation():
            found.append(f"a {operation} under way")
        elif not self.on_branch():
            found.append(f"HEAD is not on the branch `{BRANCH}`")
        tip = self.synced.tip
        if (head := self.git.resolve(f"refs/heads/{BRANCH}")) not in (tip, None):
            subjects = [f'"{commit.subject}"' for commit in self.git.commits(f"{tip}..{head}")]
            found.append(
                f"unexported commits: {console.some(subjects, 3)}"
                if subjects
                else "commits were dropped and that is unexported"
            )
        return found + self.uncommitted()

    def differences(self) -> list[str]:
        """Why the checkout is not exactly the pin's series; empty when it is."""
        changed = ["the patch files have changed since"] if self.series_changed() else []
        return self.work() + changed


def operation_in(repo: Git) -> str | None:
    git_dir = repo.path / ".git"
    return next((name for mark, name in OPERATIONS.items() if (git_dir / mark).exists()), None)


def uncommitted_in(repo: Git) -> list[str]:
    entries = repo.names("status", "--porcelain", "--no-renames", "--untracked-files=all")
    edited = [entry[3:] for entry in entries if not entry.startswith("??")]
    # git status does not look at a file marked assume-unchanged or skip-worktree.
    edited += [entry[2:] for entry in repo.names("ls-files", "-v") if entry[0] != "H"]
    untracked = [entry[3:] for entry in entries if entry.startswith("??")]
    kinds = (("edits to", edited), ("untracked files:", untracked))
    return [f"{label} {console.some(names)}" for label, names in kinds if names]


def ignored_in(repo: Git) -> list[str]:
    """Return the files that git ignores, apart from tools' caches and our links to built files."""
    names = repo.names("ls-files", "--others", "--ignored", "--exclude-standard")
    ours = set(built_links.listed(repo.path))
    return [name for name in names if name not in ours and _CACHES.isdisjoint(name.split("/"))]


def hidden_work_in(repo: Git, *ours: str) -> list[str]:
    """List what only deleting the repository would lose. `ours` are refs that need no keeping."""
    refs = set(repo("for-each-ref", "--format=%(refname)").split())
    kinds = (
        ("stashes or refs", sorted(refs - {"refs/tags/base", f"refs/heads/{BRANCH}", *ours})),
        ("commits that only the reflog holds", _only_in_reflog(repo)),
        ("ignored files", ignored_in(repo)),
        ("worktrees", [path.name for path in (repo.path / ".git").glob("worktrees/*")]),
    )
    return [f"{label}: {console.some(names)}" for label, names in kinds if names]


def _only_in_reflog(repo: Git) -> list[str]:
    """Leave out the harness's own commits, and those that an export gave another id."""
    selection = ("--reflog", "--not", "--all")
    made_here = repo("rev-list", f"--committer=<{PLACEHOLDER_EMAIL}>", "-F", *selection).split()
    kept = {commit.content for commit in repo.commits("--all")}
    lost = {c.id: c for c in repo.commits(*selection) if c.content not in kept}
    return [lost[name].label for name in sorted(lost.keys() - made_here)]


def record_of(checkout: Path) -> Path:
    return checkout / ".git" / "vllm-series.json"
