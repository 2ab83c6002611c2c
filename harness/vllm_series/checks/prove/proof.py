"""Proof of a patch: its own tests fail without it and pass with it, and the linters agree."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from vllm_series.build import backends
from vllm_series.build.runtime import BackendChoice, Runtime
from vllm_series.checks.static.examine import working_in
from vllm_series.checks.upstream.search import Tried
from vllm_series.engine.report import results
from vllm_series.engine.report.results import Case, Cause, Status, all_passed
from vllm_series.pins.pin import Pin
from vllm_series.pysource import equivalence
from vllm_series.pysource.own_tests import own_tests
from vllm_series.series.checkout import scratch
from vllm_series.system.git import Commit, Git
from vllm_series.testing import listed, own
from vllm_series.testing.results import belongs_to
from vllm_series.testing.sandbox import Sandbox
from vllm_series.testing.worker import Job


@dataclass
class Proof:
    old: str
    new: Commit
    changed: list[str]
    before: list[Case] = field(default_factory=list)
    after: list[Case] = field(default_factory=list)
    linters: list[Case] = field(default_factory=list)
    # If this was saved by an earlier run with the same inputs, when that was.
    reused: str = ""
    # The source files in which only comments, docstrings or help text change.
    reworded: list[str] = field(default_factory=list)
    # What the static step finds in it. Each is a failure.
    flaws: list[Case] = field(default_factory=list)
    # How upstream's tests did with it, or None if they were not run.
    upstream: Tried | None = None

    @property
    def broken(self) -> list[Case]:
        """Upstream's tests that pass before the change, and fail with it."""
        return results.failures(self.upstream.cases) if self.upstream else []

    @property
    def docs_only(self) -> bool:
        return all(equivalence.is_documentation(p) or p in self.reworded for p in self.changed)

    @property
    def failed_first(self) -> list[Case]:
        """The tests that fail without the change, pass with it, and fail for no outside reason."""
        cured = [case.id for case in self.after if case.outcome == Status.PASSED]
        return [
            case
            for case in self.before
            if is_real_failure(case) and any(belongs_to(node, case.id) for node in cured)
        ]

    @property
    def problem(self) -> str:
        """Why the patch is not proven; empty when it is."""
        if self.flaws:
            return f"it does not hold together, at {self.flaws[0].id}: {self.flaws[0].detail}"
        if self.broken:
            return f"it breaks upstream's {self.broken[0].id}: {results.error_line(self.broken[0])}"
        if not self.docs_only:
            if failing := [case for case in self.after if case.outcome == Status.FAILED]:
                return f"{failing[0].id} fails with it: {results.error_line(failing[0])}"
            if not all_passed(self.after):
                return "none of its tests could run" if self.after else "it adds or changes no test"
            if skipped := listed.unexcused_skips(self.after, [case.id for case in self.after]):
                return (
                    f"{skipped[0].id} is skipped ({skipped[0].detail}), and the pin does not list "
                    "it under [unit] as `gpu` or `unavailable`"
                )
            if not self.failed_first:
                if any(case.outcome != Status.PASSED for case in self.before):
                    return "its tests fail on the parent, but because of the environment"
                return "its tests pass without it"
        rejecting = [case.id for case in self.linters if case.outcome == Status.FAILED]
        return f"rejected by {', '.join(rejecting)}" if rejecting else ""


def is_real_failure(case: Case) -> bool:
    """Whether a test failed, and not for want of a network, memory or a package."""
    return case.outcome == Status.FAILED and case.cause is not Cause.ENVIRONMENT


def begin(repo: Git, old: str, new: Commit) -> Proof:
    """Return a proof, with no results yet, of the change from `old` to `new`."""
    reworded = [
        path
        for path in repo.changed(old, new.id, "--diff-filter=M")
        if not path.startswith("tests/")
        and (first := repo.read(old, path) or b"") != (second := repo.read(new.id, path) or b"")
        and equivalence.same_code(path, first, second)
    ]
    return Proof(old, new, repo.changed(old, new.id), reworded=reworded)


def examine(proof: Proof, pin: Pin, tree: Git) -> None:
    """Run the static step on the change. The scratch `tree` ends up with the change."""
    with working_in(tree, pin) as checker:
        proof.flaws = [flaw.as_case() for flaw in checker.new_flaws(proof.old, proof.new.id)]
    scratch.switch(tree, proof.new.id)


def run_own(sandbox: Sandbox, built: Runtime, tests: Sequence[str], log: Path) -> list[Case]:
    with (
        sandbox.worker(built, log) as worker,
        sandbox.outside(built, log.with_stem(f"{log.stem}-real-models")) as outside,
    ):

        def run_jobs(jobs: list[Job]) -> list[Case]:
            return [case for job in jobs for case in own.run_file(job, sandbox, worker, outside)]

        reasons = listed.barred(sandbox.project.pin, gpu=built.on_gpu)
        return listed.run_with(run_jobs, built.tree, tests, reasons)


def run_tests(
    proof: Proof, sandbox: Sandbox, backend: BackendChoice, tree: Git, logs: Path
) -> None:
    """Run the change's own tests without it and with it. The scratch `tree` ends up with it."""
    tests = own_tests(tree, proof.old, proof.new.id)

    def run(name: str) -> list[Case]:
        built = backends.build(sandbox.project.pin, tree, backend)
        return run_own(sandbox, built, tests, logs / f"{name}.log")

    if tests:
        scratch.switch(tree, proof.old)
        tree("restore", "--source", proof.new.id, "--staged", "--worktree", "--", "tests")
        proof.before = run("before")
    scratch.switch(tree, proof.new.id)
    if tests:
        # An older test that runs neither with the change nor without it is excused.
        is_new = own.is_new_since(tree, proof.old)
        idle = {case.id for case in proof.before if case.outcome == Status.SKIPPED}
        proof.after = [
            replace(case, excused=True)
            if case.outcome == Status.SKIPPED and case.id in idle and not is_new(case.id)
            else case
            for case in run("after")
        ]
