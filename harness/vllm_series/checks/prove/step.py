"""The steps of `prove`: one for each patch and, if asked for, one for each hunk."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue

from vllm_series.build import environment
from vllm_series.build.runtime import BackendChoice
from vllm_series.checks.prove import hunks, lint
from vllm_series.checks.prove.hunks import JudgedHunk, Need, Removal
from vllm_series.checks.prove.proof import Proof, begin, examine, run_tests
from vllm_series.checks.unit import by_patch
from vllm_series.checks.upstream import one_change
from vllm_series.engine import cache_key, scheduler
from vllm_series.engine.inputs import Inputs
from vllm_series.engine.report import text
from vllm_series.engine.report.results import Status, Step
from vllm_series.engine.run import Run
from vllm_series.engine.step import Slots, StepSpec
from vllm_series.pins.project import Project
from vllm_series.series import patch_files
from vllm_series.series.checkout import scratch
from vllm_series.system import console, files
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import Commit, Git
from vllm_series.testing.sandbox import Sandbox

# With more patches than this, upstream's tests are left to `check`, where they share their runs.
_MOST_WITH_UPSTREAM_TESTS = 10


class ProofStep(Step):
    proof: Proof | None = None


class HunkStep(Step):
    hunk: JudgedHunk | None = None


@dataclass(frozen=True)
class Proven:
    """By patch number, each proof and, if they were asked for, each proven patch's hunks."""

    proofs: dict[int, Proof]
    hunks: dict[int, list[JudgedHunk]] | None = None


@dataclass
class _Prover:
    run: Run
    # A key for the linters' packages.
    linters: str
    sandbox: Sandbox
    with_upstream_tests: bool
    _idle: SimpleQueue[int] = field(default_factory=SimpleQueue)

    def __post_init__(self) -> None:
        for worker in range(self.run.patched.capacity()):
            self._idle.put(worker)

    @contextmanager
    def _tree(self) -> Iterator[Git]:
        """Yield a scratch tree that no other worker is using."""
        worker = self._idle.get()
        try:
            path = self.run.project.work / "trees" / str(worker)
            with scratch.tree(self.run.snapshot.repo, path, keep=True) as tree:
                yield tree
        finally:
            self._idle.put(worker)

    def _trees(self, commit: Commit) -> list[str]:
        return [self.run.snapshot.repo("rev-parse", f"{commit.id}~^{{tree}}"), commit.tree]

    def _patch_step(self, number: int, commit: Commit) -> StepSpec:
        def perform(run: Run, logs: Path) -> ProofStep:
            proof = begin(run.snapshot.repo, commit.parents[0], commit)
            with self._tree() as tree:
                examine(proof, run.pin, tree)
                run_tests(proof, self.sandbox, run.patched.choice, tree, logs)
                proof.linters = lint.run(run.pin, tree.path, proof.changed)
                if self.with_upstream_tests and not proof.flaws:
                    folder = logs / "upstream"
                    proof.upstream = one_change.run(
                        self.sandbox, run.patched.choice, tree, proof.old, commit.id, folder
                    )
            return ProofStep(status=Status.of(not proof.problem), proof=proof)

        def announce(run: Run, _logs: Path, done: ProofStep) -> None:
            assert done.proof
            done.proof.old = commit.parents[0]  # A saved proof may be from a reworded commit.
            done.proof.new = commit
            done.proof.reused = done.reused
            by_patch.remember(run.snapshot.repo, commit, done.proof.before)
            console.say(f"  patch {number}: {done.proof.problem or 'proven'}")

        return StepSpec(
            f"{number:04d}",
            perform,
            lambda *_: [
                *self._trees(commit),
                self.linters,
                self.sandbox.key,
                str(self.with_upstream_tests),
            ],
            Slots.ONE,
            ProofStep,
            whole_series=False,
            annotate=announce,
        )

    def _hunk_step(self, number: int, proof: Proof, removal: Removal) -> StepSpec:
        def perform(run: Run, logs: Path) -> HunkStep:
            if removal.only_wording:
                return HunkStep(hunk=JudgedHunk(removal.path, removal.line, Need.WORDING))
            with self._tree() as tree:
                log = logs / "pytest.log"
                hunk = hunks.judge(
                    removal, proof, run.pin, run.patched.choice, tree, log, self.sandbox
                )
            return HunkStep(status=Status.of(bool(hunk.test)), hunk=hunk)

        place = f"{removal.path}:{removal.line}"
        return StepSpec(
            f"{number:04d} {place}",
            perform,
            lambda *_: [*self._trees(proof.new), place],
            Slots.ONE,
            HunkStep,
            whole_series=False,
        )

    def _perform(self, title: str, specs: list[StepSpec]) -> list[Step]:
        with console.progress(title):
            scheduler.perform(self.run, specs)
        text.raise_error(self.run.report)
        return self.run.report.steps[len(self.run.report.steps) - len(specs) :]

    def proofs(self, numbers: list[int]) -> dict[int, Proof]:
        specs = [self._patch_step(n, self.run.snapshot.commits[n - 1]) for n in numbers]
        steps = self._perform(f"Proving {console.count(len(numbers), 'patch')}", specs)
        found = (step.proof for step in steps if isinstance(step, ProofStep) and step.proof)
        return dict(zip(numbers, found, strict=True))

    def hunks(self, proofs: Mapping[int, Proof]) -> dict[int, list[JudgedHunk]]:
        """Take out each hunk of each proven patch in turn."""
        found: dict[int, list[JudgedHunk]] = {n: [] for n in proofs if not proofs[n].problem}
        repo = self.run.snapshot.repo
        jobs = [(n, one) for n in found for one in hunks.removals(self.run.pin, repo, proofs[n])]
        specs = [self._hunk_step(n, proofs[n], removal) for n, removal in jobs]
        steps = self._perform(
            f"Taking out {console.count(len(jobs), 'hunk')}, one at a time", specs
        )
        for (number, _), step in zip(jobs, steps, strict=True):
            assert isinstance(step, HunkStep) and step.hunk
            found[number].append(step.hunk)
        return found


def _prover(run: Run, patches: int, *, thorough: bool) -> _Prover:
    linters = ""
    if folder := lint.prepare(run.pin, run.snapshot.repo.path):
        linters = cache_key.packages(run.inputs, "the linters", environment.package_folders(folder))
    run.hash_packages()
    return _Prover(
        run, linters, Sandbox.for_run(run), thorough or patches <= _MOST_WITH_UPSTREAM_TESTS
    )


def prove(
    project: Project,
    choice: str | None,
    backend: BackendChoice,
    *,
    fresh: bool = False,
    each_hunk: bool = False,
) -> Proven:
    """Prove the chosen patches, or all of them. The report of the last `check` is left alone."""
    logs = project.work / "prove"
    with project.locked():
        inputs = Inputs(project.work / "inputs")
        with scheduler.running(project, inputs, backend, logs, fresh=fresh) as run:
            if not (numbers := patch_files.select(choice, len(run.snapshot.commits))):
                raise SeriesError("the series is empty, so there is nothing to prove")
            if left := run.snapshot.checkout.uncommitted():
                console.warn(
                    f"only commits are proven; the checkout also holds:{console.bullets(left)}"
                )
            prover = _prover(run, len(numbers), thorough=each_hunk)
            files.remove(logs)
            proofs = prover.proofs(numbers)
            judged = prover.hunks(proofs) if each_hunk else None
            if changed := inputs.changed():
                raise SeriesError(
                    f"{console.some(changed)} changed during the run", "Run it again."
                )
            return Proven(proofs, judged)
