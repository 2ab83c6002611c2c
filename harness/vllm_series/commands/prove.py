"""The `prove` command."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue

from vllm_series.checkout import apply
from vllm_series.checkout.state import Checkout
from vllm_series.checks import lint, prove, saved
from vllm_series.checks.prove import Proof
from vllm_series.patchfiles import series
from vllm_series.pins.project import Project
from vllm_series.runtime import backends
from vllm_series.runtime.warm.start import Pool
from vllm_series.system import console, files, process
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import Commit, Git


@dataclass
class _Prover:
    checkout: Checkout
    backend: str
    store: saved.Store
    # A key for every input but the patch itself.
    setting: str
    pool: Pool
    logs: Path
    _idle: SimpleQueue[int] = field(default_factory=SimpleQueue)

    def add_workers(self, count: int) -> None:
        for worker in range(count):
            self._idle.put(worker)

    @contextmanager
    def tree(self) -> Iterator[Git]:
        """Yield a scratch tree that no other worker is using."""
        worker = self._idle.get()
        try:
            yield apply.scratch_tree(self.checkout, str(worker))
        finally:
            self._idle.put(worker)

    def patch(self, number: int, commit: Commit) -> Proof:
        pin, repo, logs = self.checkout.project.pin, self.checkout.git, self.logs / f"{number:04d}"

        def run() -> Proof:
            proof = prove.begin(repo, commit.parents[0], commit)
            with self.tree() as tree:
                prove.run_tests(proof, pin, self.backend, tree, logs, self.pool)
                proof.linters = lint.run(pin, tree.path, proof.changed)
            return proof

        key = files.digest(self.setting, repo("rev-parse", f"{commit.id}~^{{tree}}"), commit.tree)
        proof, date = self.store.get(
            "proofs", key, Proof, run, worth_keeping=lambda found: not found.problem, logs=logs
        )
        proof.old, proof.new, proof.reused = commit.parents[0], commit, date
        console.say(f"  patch {number}: {proof.problem or 'proven'}")
        return proof


def of_series(
    project: Project, choice: str | None, backend: str | None, *, fresh: bool = False
) -> dict[int, Proof]:
    """Prove the chosen patches, or all of them, and return each proof by patch number."""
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
        setting = saved.setting(project.pin, built) + (saved.packages(linters) if linters else "")
        files.remove(logs)
        prover = _Prover(checkout, built.backend, saved.Store(fresh), setting, pool, logs)
        prover.add_workers(workers := built.capacity())
        with console.progress(f"Proving {console.count(len(numbers), 'patch')}"):
            proofs = process.in_parallel(
                lambda n: prover.patch(n, commits[n - 1]), numbers, workers
            )
        return dict(zip(numbers, proofs, strict=True))
