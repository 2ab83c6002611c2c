"""The `status` command."""

from dataclasses import dataclass
from pathlib import Path

from vllm_series.checkout import apply, ignored
from vllm_series.commands.rebase.progress import Rebase, under_way
from vllm_series.patchfiles import trailers
from vllm_series.pins.project import Project
from vllm_series.system import console


@dataclass(frozen=True)
class PatchRow:
    subject: str
    upstream: str
    exported: bool


@dataclass(frozen=True)
class Overview:
    version: str
    checkout: Path
    patches: list[PatchRow]
    # How the checkout differs from the patch files.
    differences: list[str]
    stashes: int
    # A sentence for each rebase of this pin that is under way.
    rebases: list[str]


def read(project: Project) -> Overview:
    checkout = apply.ensure(project)
    synced = checkout.synced
    exported = {commit.content for commit in checkout.git.commits(f"{synced.base}..{synced.tip}")}
    differences = checkout.differences()
    if names := ignored.needed(checkout):
        differences.append(f"files that the series uses and git ignores: {console.some(names)}")
    return Overview(
        version=project.pin.config.version,
        checkout=checkout.path,
        patches=[
            PatchRow(c.subject, trailers.describe_status(c.message), c.content in exported)
            for c in checkout.commits()
        ],
        differences=differences,
        stashes=len(checkout.git("stash", "list").splitlines()),
        rebases=[_describe(rebase) for rebase in under_way(project)],
    )


def _describe(rebase: Rebase) -> str:
    progress = rebase.load()
    where = f"stopped at patch {progress.done + 1}" if progress.stopped else "was cut short"
    return (
        f"A rebase to {rebase.folder.name} {where} in {rebase.repo.path}; "
        f"{rebase.how_to_go_on(progress)}."
    )
