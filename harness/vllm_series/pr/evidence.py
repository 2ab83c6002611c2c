"""Evidence for the exact tree that is submitted. What cannot be had is marked missing."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from vllm_series.build import backends
from vllm_series.build.runtime import BackendChoice, Runtime
from vllm_series.checks import pipeline
from vllm_series.checks.accuracy.result import Accuracy, AccuracyStep
from vllm_series.checks.prove import lint, proof
from vllm_series.checks.speed.result import Speed, SpeedStep
from vllm_series.checks.upstream import one_change
from vllm_series.checks.upstream.search import Tried
from vllm_series.engine.inputs import Inputs
from vllm_series.engine.report import results
from vllm_series.engine.report.results import Case, PatchResult, Status
from vllm_series.pr import rules
from vllm_series.pr.branch import GENERATED
from vllm_series.pysource.own_tests import own_tests
from vllm_series.series.checkout.state import Checkout
from vllm_series.serving.warm import Pool
from vllm_series.system import console, files
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import Git
from vllm_series.testing.sandbox import Sandbox


@dataclass
class Evidence:
    commit: str
    tests: list[str]
    proof: proof.Proof
    summary: str = ""
    # Why the tests or the linters could not be run, if so.
    no_tests: str = ""
    no_linters: str = ""
    accuracy: list[Accuracy] = field(default_factory=list)
    # The last report's row for each patch, if that run was on the series as it is now.
    by_patch: list[PatchResult] = field(default_factory=list)
    # That report's speed and memory, with the backend on which they were measured.
    speed: Speed | None = None
    backend: str = ""
    # The patches for which the pin declares a gain, by their slugs.
    gaining: set[str] = field(default_factory=set)


@dataclass
class Collector:
    checkout: Checkout
    tree: Git
    target: str
    backend: BackendChoice
    logs: Path
    unbuildable: str = ""
    _tested: dict[str, list[Case]] = field(default_factory=dict)

    @contextmanager
    def _sandbox(self, built: Runtime) -> Iterator[Sandbox]:
        project = self.checkout.project
        with Pool(self.logs) as pool:
            yield Sandbox.of(project, built, Inputs(project.work / "inputs"), pool)

    def failing_test(self) -> str:
        """The first of the branch's own tests to fail on the tree; none if they cannot run."""
        pin = self.checkout.project.pin
        content = self.tree("rev-parse", "HEAD^{tree}")
        tests = own_tests(self.tree, self.target, "HEAD")
        if tests and not self.unbuildable and content not in self._tested:
            try:
                built = backends.build(pin, self.tree, self.backend)
            except SeriesError as error:
                self.unbuildable = str(error).partition("\n")[0]
                console.warn(f"no test can be run on this tree: {error}")
                return ""
            title = f"Testing {console.count(len(tests), 'test')} on a candidate branch"
            with console.progress(title), self._sandbox(built) as sandbox:
                log = self.logs / "candidate.log"
                self._tested[content] = proof.run_own(sandbox, built, tests, log)
        failed = [case for case in self._tested.get(content, []) if case.outcome == Status.FAILED]
        return f"{failed[0].id} fails ({results.error_line(failed[0])[:120]})" if failed else ""

    def collect(self) -> Evidence:
        pin = self.checkout.project.pin
        tip = self.tree.commits("-1", "HEAD")[0]
        found = Evidence(
            tip.id,
            own_tests(self.tree, self.target, tip.id),
            proof.begin(self.tree, self.target, tip),
        )
        proof.examine(found.proof, pin, self.tree)
        found.no_tests = self.unbuildable or ("" if found.tests else "the branch has no tests")
        if not found.no_tests:
            title = "Running the tests without and with the branch"
            built = backends.build(pin, self.tree, self.backend)
            with console.progress(title), self._sandbox(built) as sandbox:
                proof.run_tests(found.proof, sandbox, self.backend, self.tree, self.logs)
            found.summary = results.tally(found.proof.after) if found.proof.after else ""
        if not (self.unbuildable or found.proof.flaws or found.proof.docs_only):
            found.proof.upstream = self._upstream_tests(tip.id)
        with files.temporary() as scratch:
            try:
                linting = rules.with_tree_linters(pin, self.tree.path, scratch)
                found.proof.linters = lint.run(linting, self.tree.path, found.proof.changed)
            except SeriesError as error:
                found.no_linters = str(error).partition("\n")[0]
        found.accuracy = self._accuracy(tip.tree)
        report = pipeline.last_report(self.checkout.project)
        if report and report.tree == self.checkout.git("rev-parse", "HEAD^{tree}"):
            found.by_patch = report.patches
            step = None if report.rehearsal else report.first(SpeedStep)
            found.speed = step.speed if step else None
            found.backend = report.backend
        found.gaining = {gain.patch for gain in pin.config.perf.gains}
        return found

    def _upstream_tests(self, tip: str) -> Tried | None:
        """Return None if this tree cannot be built here."""
        project = self.checkout.project
        try:
            built = backends.build(project.pin, self.tree, self.backend)
        except SeriesError as error:
            console.warn(f"upstream's tests cannot be run on this tree: {error}")
            return None
        with console.progress("Upstream's tests"), self._sandbox(built) as sandbox:
            logs = self.logs / "upstream"
            return one_change.run(sandbox, built.choice, self.tree, self.target, tip, logs)

    def _accuracy(self, tree: str) -> list[Accuracy]:
        """The last report's, only if that run was on this very tree."""
        report = pipeline.last_report(self.checkout.project)
        if report is None or not report.tree or report.rehearsal:
            return []
        listing = self.checkout.git.run("ls-tree", "-r", "-z", report.tree, check=False).stdout

        def entries(text: bytes) -> list[bytes]:
            generated = tuple(f"\t{name}".encode() for name in GENERATED)
            return [entry for entry in text.split(b"\0") if not entry.endswith(generated)]

        if entries(listing) != entries(self.tree.run("ls-tree", "-r", "-z", tree).stdout):
            return []
        return [s.accuracy for s in report.steps if isinstance(s, AccuracyStep) and s.accuracy]
