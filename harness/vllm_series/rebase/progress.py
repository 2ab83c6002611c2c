"""A rebase under way, as it is kept between runs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Final, Literal

import msgspec

from vllm_series.pins.pin import Pin
from vllm_series.pins.project import Project
from vllm_series.rebase.resolutions import KnownConflict
from vllm_series.rebase.verdict import Outcome, PatchVerdict
from vllm_series.system import formats, hints
from vllm_series.system.git import Git

FORMAT: Final = 4

_FILE_NAME = "progress.json"


class Progress(msgspec.Struct):
    format: Literal[1, 2, 3, 4]
    verdicts: list[PatchVerdict]
    head: str
    done: int = 0
    # Whether the tree was handed to the user, at a conflict in the next patch.
    stopped: bool = False
    # The target as the user named it, and the day of its release.
    to: str = ""
    day: str | None = None
    # A key for the old pin's files, apart from its patches, when the new pin was made from them.
    settings: str = ""
    # Whether it was asked to resolve the conflicts that are safe to resolve.
    merge: bool = False
    # Whether the old pin is to follow the new one, and whether the new one replaces a pin.
    lead: bool = False
    update: bool = False
    # The conflict that was handed over, so that the user's resolution of it can be kept.
    conflict: KnownConflict | None = None


@dataclass(frozen=True)
class Rebase:
    """One rebase under way: the new pin's settings in pin/, and a git repository in vllm/."""

    folder: Path

    @property
    def repo(self) -> Git:
        return Git(self.folder / "vllm")

    @property
    def pin(self) -> Pin:
        return Pin.load(self.folder / "pin")

    def load(self) -> Progress:
        progress = formats.load(self.folder / _FILE_NAME, Progress, newest=FORMAT, limit=2**26)
        if progress.format == 1:  # It had each outcome only in words, and no record of the target.
            for verdict in progress.verdicts:
                verdict.outcome = next(o for o in Outcome if verdict.content.startswith(o))
            config = self.pin.config
            path = config.git.repository if config.git else config.sdist and config.sdist.path
            progress.to = path or config.version
        if progress.format < 3:  # They had each patch's behaviour only in words.
            for verdict in progress.verdicts:
                verdict.upstream_by_behaviour = verdict.behaviour.endswith(Outcome.UPSTREAM)
        progress.format = FORMAT
        return progress

    def save(self, progress: Progress) -> None:
        formats.save(self.folder / _FILE_NAME, progress)

    def how_to_go_on(self, progress: Progress) -> str:
        options = {"to": progress.to, "name": self.folder.name}
        return (
            f"continue with {hints.command('rebase', **options)}, "
            f"or give up with {hints.command('rebase', **options, abort=True)}"
        )


def under_way(project: Project) -> list[Rebase]:
    return [Rebase(p.parent) for p in sorted(project.work.glob(f"rebase/[!.]*/{_FILE_NAME}"))]


def describe(rebase: Rebase) -> str:
    """Say in one sentence where a rebase stands, and how to go on."""
    progress = rebase.load()
    where = f"stopped at patch {progress.done + 1}" if progress.stopped else "was cut short"
    return (
        f"A rebase to {rebase.folder.name} {where} in {rebase.repo.path}; "
        f"{rebase.how_to_go_on(progress)}."
    )
