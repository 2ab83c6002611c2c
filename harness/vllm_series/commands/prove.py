"""The `prove` command."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue

from msgspec.structs import replace

from vllm_series.checkout import apply, scratch
from vllm_series.checkout.state import Checkout
from vllm_series.checks import by_patch, hunks, lint, prove, saved, setting
from vllm_series.checks.hunks import JudgedHunk, Need, Removal
from vllm_series.checks.inputs import Inputs
from vllm_series.checks.prove import Proof
from vllm_series.checks.upstream.one_change import ChangeTester
from vllm_series.checks.upstream.setup import UpstreamSetup
from vllm_series.patchfiles import series
from vllm_series.pins.defaults import Budget
from vllm_series.pins.project import Project
from vllm_series.runtime import backends, environment
from vllm_series.runtime.runtime import BackendChoice
from vllm_series.runtime.warm.start import Pool
from vllm_series.system import console, files, process
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import Commit, Git

# With less time than this for a patch, upstream's tests would show next to nothing.
_LEAST_SECONDS = 30


@dataclass
class _Prover:
    checkout: Checkout
    backend: BackendChoice
    store: saved.Store
    # A key for every input but the patch itself.
    setting: str
    pool: Pool
    logs: Path
    # None if there is no time for upstream's tests.
    upstream: ChangeTester | None
    _idle: SimpleQueue[int] = field(default_factory=SimpleQueue)

    def add_workers(self, count: int) -> None:
        for worker in range(count):
            self._idle.put(worker)

    @contextmanager
    def tree(self) -> Iterator[Git]:
        """Yield a scratch tree that no other worker is using."""
        worker = self._idle.get()
        try:
            path = self.checkout.project.work / "trees" / str(worker)
            with scratch.tree(self.checkout.git, path, keep=True) as tree:
                yield tree
        finally:
            self._idle.put(worker)

    def patch(self, number: int, commit: Commit) -> Proof:
        pin = self.checkout.project.pin
        repo = self.checkout.git
        logs = self.logs / f"{number:04d}"

        def run() -> Proof:
            proof = prove.begin(repo, commit.parents[0], commit)
            with self.tree() as tree:
                prove.examine(proof, pin, tree)
                prove.run_tests(proof, pin, self.backend, tree, logs, self.pool)
                proof.linters = lint.run(pin, tree.path, proof.changed)
                if self.upstream and not proof.flaws:
                    proof.upstream = self.upstream.run(
                        tree, proof.old, commit.id, logs / "upstream"
                    )
            return proof

        parent = repo("rev-parse", f"{commit.id}~^{{tree}}")
        limits = self.upstream and (self.upstream.setup.settings, self.upstream.budget)
        key = files.digest(self.setting, parent, commit.tree, repr(limits))
        proof, date = self.store.get(
            "proofs", key, Proof, run, worth_keeping=lambda found: not found.problem, logs=logs
        )
        proof.old = commit.parents[0]
        proof.new = commit
        proof.reused = date
        by_patch.remember(repo, proof)
        console.say(f"  patch {number}: {proof.problem or 'proven'}")
        return proof

    def hunk(self, number: int, proof: Proof, removal: Removal) -> JudgedHunk:
        if removal.only_wording:
            return JudgedHunk(removal.path, removal.line, Need.WORDING)
        name = f"{removal.path.replace('/', '-')}-{removal.line}"
        pin = self.checkout.project.pin
        log = self.logs / f"{number:04d}" / "hunks" / f"{name}.log"

        def run() -> JudgedHunk:
            with self.tree() as tree:
                return hunks.judge(removal, proof, pin, self.backend, tree, log, self.pool)

        parent = self.checkout.git("rev-parse", f"{proof.old}^{{tree}}")
        key = files.digest(self.setting, parent, proof.new.tree, removal.path, str(removal.line))
        hunk, _ = self.store.get(
            "hunks", key, JudgedHunk, run, worth_keeping=lambda found: bool(found.test)
        )
        return hunk

    def hunks(self, proofs: dict[int, Proof], workers: int) -> dict[int, list[JudgedHunk]]:
        """Take out each hunk of each proven patch in turn."""
        found: dict[int, list[JudgedHunk]] = {
            n: [] for n, proof in proofs.items() if not proof.problem
        }
        pin = self.checkout.project.pin
        repo = self.checkout.git
        jobs = [(n, removal) for n in found for removal in hunks.removals(pin, repo, proofs[n])]
        with console.progress(f"Taking out {console.count(len(jobs), 'hunk')}, one at a time"):
            judged = process.in_parallel(
                lambda job: self.hunk(job[0], proofs[job[0]], job[1]), jobs, workers
            )
        for (number, _), hunk in zip(jobs, judged, strict=True):
            found[number].append(hunk)
        return found


def _upstream_budget(setup: UpstreamSetup, rounds: int, *, thorough: bool) -> Budget | None:
    """Share the time for upstream's tests among the patches. Return None if too little is left."""
    whole = setup.budget(thorough=False)
    share = whole.seconds / rounds
    if thorough or not whole.seconds:
        return replace(whole, seconds=whole.seconds and max(share, _LEAST_SECONDS))
    return replace(whole, seconds=share) if share >= min(_LEAST_SECONDS, whole.seconds) else None


@dataclass(frozen=True)
class Proven:
    """By patch number, each proof and, if they were asked for, each proven patch's hunks."""

    proofs: dict[int, Proof]
    hunks: dict[int, list[JudgedHunk]] | None = None


def run(
    project: Project,
    choice: str | None,
    backend: BackendChoice,
    *,
    fresh: bool = False,
    each_hunk: bool = False,
) -> Proven:
    """Prove the chosen patches, or all of them."""
    logs = project.work / "prove"
    with project.locked(), Pool(logs) as pool:
        checkout = apply.current(project)
        commits = checkout.commits()
        numbers = series.select(choice, len(commits))
        if not numbers:
            raise SeriesError("the series is empty, so there is nothing to prove")
        if left := checkout.uncommitted():
            console.warn(
                f"only commits are proven; the checkout also holds:{console.bullets(left)}"
            )
        built = backends.build(project.pin, checkout.git, backend)
        linters = lint.prepare(project.pin, checkout.path)
        inputs = Inputs(project.work / "inputs")
        key = setting.key(inputs, project.pin, built)
        if linters:
            key += setting.packages(inputs, "the linters", environment.package_folders(linters))
        files.remove(logs)
        store = inputs.store(fresh=fresh)
        workers = built.capacity()
        setup = UpstreamSetup(project, built.on_gpu, list_runs_anyway=False)
        budget = _upstream_budget(setup, math.ceil(len(numbers) / workers), thorough=each_hunk)
        upstream = None
        if budget:
            upstream = ChangeTester(setup, budget, built.choice, inputs, store, key, pool)
        prover = _Prover(checkout, built.choice, store, key, pool, logs, upstream)
        prover.add_workers(workers)
        with console.progress(f"Proving {console.count(len(numbers), 'patch')}"):
            found = process.in_parallel(lambda n: prover.patch(n, commits[n - 1]), numbers, workers)
        proofs = dict(zip(numbers, found, strict=True))
        judged = prover.hunks(proofs, workers) if each_hunk else None
        if changed := inputs.changed():
            raise SeriesError(f"{console.some(changed)} changed during the run", "Run it again.")
        return Proven(proofs, judged)
