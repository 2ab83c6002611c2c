"""What becomes of one patch on a new base."""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum
from typing import TYPE_CHECKING

import msgspec

from vllm_series.rebase.causes import FileConflict
from vllm_series.series import trailers
from vllm_series.system import console
from vllm_series.system.git import Commit

if TYPE_CHECKING:
    from vllm_series.checks.static.reading import Flaw

NOT_CHECKED = "not checked"


class Outcome(StrEnum):
    CLEAN = "clean"
    UPSTREAM = "already upstream"
    CONFLICT = "conflict"
    BLOCKED = "blocked"
    BROKEN = "broken"
    MERGED = "merged"

    @property
    def is_carried(self) -> bool:
        return self in (Outcome.CLEAN, Outcome.UPSTREAM, Outcome.MERGED)


class PatchVerdict(msgspec.Struct):
    commit: str
    subject: str
    # The outcome in words, with its files or the patches that it needs.
    content: str = "clean"
    behaviour: str = NOT_CHECKED
    # Whether the patch is left out, because of its content or its behaviour.
    upstream: bool = False
    outcome: Outcome = Outcome.CLEAN
    files: list[str] = []
    needs: list[int] = []
    # Its Upstream-Status trailer.
    status: str = ""
    # The new series' last commit once this patch has been dealt with.
    head: str = ""
    # Whether the new release passes all of its live cases.
    upstream_by_behaviour: bool = False
    # For a broken patch, or a merge that was not kept: what does not compile, or is missing.
    flaws: list[str] = []
    # For a patch that is not clean: the share of its new lines that the new release has.
    upstream_share: float | None = None
    # For a patch that conflicts, or that was merged: why, in each file.
    conflicts: list[FileConflict] = []
    # For a merged patch: those of its hunks that the merge changed, as a diff.
    review: str = ""
    # For a backport: upstream's commit, if the history of the target has it.
    upstream_commit: str = ""
    # How it is known that the release has the patch, or where its new files went.
    notes: list[str] = []

    @classmethod
    def of(cls, commit: Commit) -> PatchVerdict:
        return cls(commit.id, commit.subject, status=trailers.describe_status(commit.message))

    def set(self, outcome: Outcome, files: Sequence[str] = (), needs: Sequence[int] = ()) -> None:
        self.outcome = outcome
        self.files = list(files)
        self.needs = list(needs)
        self.flaws = []
        self.review = ""
        self.notes = []
        is_explained = outcome in (Outcome.CONFLICT, Outcome.MERGED)
        self.conflicts = [one for one in self.conflicts if is_explained and one.file in files]
        self.upstream_share = 1 if outcome == Outcome.UPSTREAM else None
        self.upstream = outcome == Outcome.UPSTREAM or self.upstream_by_behaviour
        why = f"needs patch {console.some([str(n) for n in needs])}" if needs else ", ".join(files)
        self.content = f"{outcome}: {why}" if why else str(outcome)

    def set_upstream(self, how: str) -> None:
        self.set(Outcome.UPSTREAM)
        self.notes = [f"It is dropped, since {how}."]

    def set_broken(self, flaws: Sequence[Flaw]) -> None:
        """A merge that does not hold together is given up, which leaves its conflict."""
        if self.outcome == Outcome.MERGED:
            self.set(Outcome.CONFLICT, self.files)
        else:
            self.set(Outcome.BROKEN, sorted({flaw.path for flaw in flaws}))
        self.flaws = list(map(str, flaws))
