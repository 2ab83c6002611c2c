"""What the steps of one run share: the snapshot of its inputs, and the trees built from it."""

import itertools
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from vllm_series.build import backends, gpu
from vllm_series.build.runtime import BackendChoice, Runtime
from vllm_series.engine import cache_key, saved
from vllm_series.engine.coverage import Coverage
from vllm_series.engine.inputs import Inputs
from vllm_series.engine.report.results import Report, Step
from vllm_series.pins.pin import Engine, Pin
from vllm_series.pins.project import Project
from vllm_series.pysource.own_tests import own_tests
from vllm_series.series.checkout import apply, backup, scratch
from vllm_series.series.checkout.state import Checkout
from vllm_series.serving.warm import Pool
from vllm_series.system.git import Commit, Git


@dataclass(frozen=True)
class Snapshot:
    """The checkout as it stood at one moment, in a tree that the user does not edit."""

    checkout: Checkout
    repo: Git
    base: str
    commits: list[Commit]
    # A commit of all the files, with the changes that were not committed.
    tip: Commit

    @cached_property
    def has_uncommitted(self) -> bool:
        return bool(self.repo.changed(self.tip.parents[0], self.tip.id))

    @property
    def history(self) -> list[str]:
        """The commit of each patch. Uncommitted changes count as one last patch."""
        ids = [commit.id for commit in self.commits]
        return [*ids, self.tip.id] if self.has_uncommitted else ids

    @property
    def changes(self) -> list[tuple[str, str]]:
        """For each commit in `history`, the one before it, and itself."""
        return list(itertools.pairwise([self.base, *self.history]))

    @property
    def subjects(self) -> list[str]:
        """The subject of each commit in `history`."""
        subjects = [commit.subject for commit in self.commits]
        return [*subjects, "the changes that are not committed"][: len(self.history)]

    def mentions(self, text: str) -> bool:
        """Whether the series' diff holds this text."""
        return not text or text in self.repo("diff-tree", "-r", "-p", "-U0", self.base, self.tip.id)

    @cached_property
    def own_tests(self) -> list[str]:
        return own_tests(self.repo, self.base, self.tip.id)


@dataclass
class Run:
    project: Project
    backend: BackendChoice
    inputs: Inputs
    store: saved.Store
    pool: Pool
    report: Report
    # It gets a folder for each step.
    logs: Path
    # Whatever is entered here lasts until the run ends.
    stack: ExitStack
    # While steps run side by side, the folder of the slots that they share.
    slots: str = ""
    # The steps in the order in which they ended, for the report of a run that is interrupted.
    finished: list[Step] = field(default_factory=list)
    # For each patch, how many tests passed that name a kernel or a data file which it changes.
    naming_tests: dict[int, int] = field(default_factory=dict)
    # What several steps need, and only one should make, by its type.
    shared: dict[type, Any] = field(default_factory=dict)
    after_each_step: Callable[[], None] = lambda: None

    @property
    def pin(self) -> Pin:
        return self.project.pin

    @cached_property
    def snapshot(self) -> Snapshot:
        checkout = apply.current(self.project)
        source = checkout.git
        head = source("rev-parse", "HEAD")
        tip = source("commit-tree", backup.snapshot(source), "-p", head, "-m", "Snapshot")
        path = self.project.work / "trees" / "check"
        repo = self.stack.enter_context(scratch.tree(source, path, keep=True))
        scratch.switch(repo, tip)
        self._guard(repo)
        base = checkout.synced.base
        *commits, last = repo.commits(f"{base}..{tip}")
        return Snapshot(checkout, repo, base, commits, last)

    def _guard(self, repo: Git) -> None:
        """A test may add files to its tree. If it changes one, that is not the tree we hashed."""
        self.inputs.guards.append(lambda: repo.names("diff", "--name-only", "HEAD"))

    @cached_property
    def patched(self) -> Runtime:
        return backends.build(self.pin, self.snapshot.repo, self.backend)

    @cached_property
    def coverage(self) -> Coverage:
        series = self.snapshot
        return Coverage(series.repo, series.base, series.history, cache_key.harness(self.inputs))

    @cached_property
    def release(self) -> Git:
        repo = apply.unpatched(self.snapshot.checkout)
        self._guard(repo)
        return repo

    @cached_property
    def unpatched(self) -> Runtime:
        return backends.build(self.pin, self.release, self.patched.choice)

    @cached_property
    def cache_key(self) -> str:
        return cache_key.key(self.inputs, self.pin, self.patched)

    def hash_packages(self) -> str:
        """Do so before any test has used them. Return the cache key."""
        return self.cache_key

    def build_both_trees(self) -> tuple[Runtime, str]:
        """Build the release too, and hash the packages, before any step starts a thread.

        Only this thread holds the pin's lock, and no test has used the packages yet.
        """
        with ThreadPoolExecutor() as beside:
            instrumenting = beside.submit(self.coverage.install, self.patched)
            prepared = self.unpatched, self.cache_key
        instrumenting.result()
        return prepared

    @cached_property
    def card(self) -> gpu.Gpu | None:
        """The card that servers use. A rehearsal's is made up."""
        if self.report.rehearsal:
            return gpu.visible(gpu.FAKE_PROGRAM)[0]
        return next(iter(gpu.visible()), None) if self.patched.device == "cuda" else None

    def logs_of(self, step: str) -> Path:
        return self.logs / re.sub(r"[^\w.-]+", "-", step)

    def sharing(self, runtime: Runtime) -> Runtime:
        """Return a copy whose workers wait for the slots that the steps share."""
        return replace(runtime, slots=self.slots)

    def for_servers(
        self, runtime: Runtime, engine: Engine, *, compiled: bool = False, whole_card: bool = False
    ) -> Runtime:
        """Return a copy whose servers use `engine`, and fit on the card.

        With `whole_card` they take as much of it as vLLM does by default.
        """
        runtime = self.sharing(runtime).with_variables(engine.env)
        if compiled:
            runtime = runtime.compiling()
        if self.report.rehearsal:
            runtime = runtime.like_a_card()
        if self.report.rehearsal and engine.rehearsal:
            runtime = runtime.with_plugin(engine.rehearsal)
        if not (card := self.card):
            return runtime
        if whole_card and runtime.on_gpu:
            return runtime.with_default_share(card.free_gib, card.total_gib)
        others = engine.memory_counts_others
        return runtime.sized_for(card.free_gib, card.total_gib, counts_others=others)
