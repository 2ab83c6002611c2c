"""What the steps of one run share: the snapshot of its inputs, and the trees built from it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from vllm_series.checkout import apply, backup, scratch
from vllm_series.checkout.state import Checkout
from vllm_series.checks import saved, setting
from vllm_series.checks.inputs import Inputs
from vllm_series.checks.own_tests import own_tests
from vllm_series.checks.reach.tracer import Tracer
from vllm_series.checks.upstream.setup import UpstreamSetup
from vllm_series.pins.pin import Engine, Pin
from vllm_series.pins.project import Project
from vllm_series.report.results import Report
from vllm_series.runtime import backends, gpu
from vllm_series.runtime.runtime import BackendChoice, Runtime
from vllm_series.runtime.warm.start import Pool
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

    @property
    def has_uncommitted(self) -> bool:
        return bool(self.repo.changed(self.tip.parents[0], self.tip.id))

    @property
    def history(self) -> list[str]:
        """The commit of each patch. Uncommitted changes count as one last patch."""
        ids = [commit.id for commit in self.commits]
        return [*ids, self.tip.id] if self.has_uncommitted else ids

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
    # Whatever is entered here lasts until the run ends.
    stack: ExitStack
    # While steps run side by side, the folder of the slots that they share.
    slots: str = ""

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
    def tracer(self) -> Tracer:
        return Tracer(self.snapshot.repo, self.snapshot.base, self.snapshot.tip.id)

    @contextmanager
    def earlier(self, name: str) -> Iterator[Callable[[int], Runtime]]:
        """Yield a function that builds the series up to a patch, in the scratch tree `name`."""
        with scratch.tree(
            self.snapshot.repo, self.project.work / "trees" / name, keep=True
        ) as tree:

            def built_at(number: int) -> Runtime:
                scratch.switch(tree, self.snapshot.history[number - 1])
                return backends.build(self.pin, tree, self.patched.choice)

            yield built_at

    @cached_property
    def unpatched(self) -> Runtime:
        repo = apply.unpatched(self.snapshot.checkout)
        self._guard(repo)
        return backends.build(self.pin, repo, self.patched.choice)

    @cached_property
    def setting(self) -> str:
        return setting.key(self.inputs, self.pin, self.patched)

    @cached_property
    def upstream_variables(self) -> dict[str, str]:
        """The variables with which upstream's tests find their models."""
        setup = UpstreamSetup(self.project, self.patched.on_gpu)
        return setup.variables(self.snapshot.repo, self.inputs)

    @cached_property
    def card(self) -> gpu.Gpu | None:
        """The card that servers use. A rehearsal's is a stand-in."""
        if self.report.rehearsal:
            return gpu.visible(gpu.STAND_IN)[0]
        return next(iter(gpu.visible()), None) if self.patched.device == "cuda" else None

    def sharing(self, runtime: Runtime) -> Runtime:
        """Return a copy whose workers wait for the slots that the steps share."""
        return replace(runtime, slots=self.slots)

    def for_servers(self, runtime: Runtime, engine: Engine) -> Runtime:
        """Return a copy whose servers use `engine`, and fit on the card."""
        runtime = self.sharing(runtime).with_variables(engine.env)
        if self.report.rehearsal:
            runtime = runtime.like_a_card()
        if self.report.rehearsal and engine.rehearsal:
            runtime = runtime.with_plugin(engine.rehearsal)
        if card := self.card:
            others = engine.memory_counts_others
            runtime = runtime.sized_for(card.free_gib, card.total_gib, counts_others=others)
        return runtime
