"""What a checkout holds, patch by patch."""

from dataclasses import dataclass
from pathlib import Path

from vllm_series.pins.project import Project
from vllm_series.series import trailers
from vllm_series.series.checkout import apply, ignored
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
    # The name of the pin that it follows, if any.
    follows: str = ""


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
        follows=project.pin.leader.name if project.pin.leader else "",
    )


def show(found: Overview) -> None:
    follows = f", following {found.follows}" if found.follows else ""
    console.out(f"vLLM {found.version}, {console.count(len(found.patches), 'patch')}{follows}\n")
    rows = [
        (str(number), patch.subject, patch.upstream, "" if patch.exported else "unexported")
        for number, patch in enumerate(found.patches, start=1)
    ]
    console.table(("#", "Patch", "Upstream status", ""), rows)
    if found.differences:
        differences = console.bullets(found.differences)
        console.out(f"\n{found.checkout} differs from the patch files:{differences}")
    else:
        console.out(f"\n{found.checkout} matches the patch files.")
    if found.stashes:
        console.out(f"It also holds {console.count(found.stashes, 'stash')}.")
