"""Proof of a patch: its own tests fail without it and pass with it, and the linters agree."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue

from vllm_series.checkout import apply
from vllm_series.checks import lint, pytest_run, unit
from vllm_series.patchfiles import series
from vllm_series.pins.pin import Pin
from vllm_series.pins.project import Project
from vllm_series.report.results import Case, all_passed, tally
from vllm_series.runtime import runtime
from vllm_series.system import console, files, process
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import Commit, Git

_ENVIRONMENT_FAULT = re.compile(
    r"^E +(?:[\w.]+\.)?(?:ModuleNotFoundError: No module named '(?!vllm|tests)"
    r"|(?:Connection|ConnectTimeout|ReadTimeout|Memory|LocalEntryNotFound|HfHubHTTP|SSL)(?:Error)?\b"
    r"|OSError: .*(?:No space left|couldn't connect))",
    re.MULTILINE,
)


@dataclass
class Proof:
    old: str
    new: Commit
    changed: list[str]
    before: list[Case] = field(default_factory=list)
    after: list[Case] = field(default_factory=list)
    linters: list[Case] = field(default_factory=list)

    @property
    def docs_only(self) -> bool:
        return all(map(_is_documentation, self.changed))

    @property
    def failed_first(self) -> list[Case]:
        """Failures on the parent that the missing change explains: the patch alone cures them."""
        cured = [case.id for case in self.after if case.outcome == "passed"]
        return [
            case
            for case in self.before
            if case.outcome == "failed"
            and not _ENVIRONMENT_FAULT.search(case.detail)
            and any(pytest_run.belongs_to(node, case.id) for node in cured)
        ]

    @property
    def problem(self) -> str:
        """Why the patch is not proven; empty when it is."""
        if not self.docs_only:
            if failing := [case for case in self.after if case.outcome == "failed"]:
                return f"{failing[0].id} fails with it: {pytest_run.error_line(failing[0])}"
            if not all_passed(self.after):
                return "none of its tests could run" if self.after else "it adds or changes no test"
            if not self.failed_first:
                if any(case.outcome == "failed" for case in self.before):
                    return "its tests fail on the parent, but because of the environment"
                return "its tests pass without it"
        rejecting = [case.id for case in self.linters if case.outcome == "failed"]
        return f"rejected by {', '.join(rejecting)}" if rejecting else ""


def _is_documentation(path: str) -> bool:
    prose = path.endswith((".md", ".rst"))
    return prose or (path.startswith("docs/") and not path.endswith(".py"))


def begin(repo: Git, old: str, new: Commit) -> Proof:
    """An empty proof of the change from `old` to `new`."""
    return Proof(old, new, repo.changed(old, new.id))


def run_tests(proof: Proof, pin: Pin, backend: str | None, tree: Git, logs: Path) -> None:
    """Run the change's own tests without it and with it, in a scratch tree that ends up with it."""
    tests = unit.own_tests(tree, proof.old, proof.new.id)

    def run(name: str) -> list[Case]:
        built = runtime.build(pin, tree, backend)
        return unit.run(pin, built, tests, logs / f"{name}.log", gpu=built.on_gpu)

    if tests:
        tree("checkout", "-q", "--force", "--detach", proof.old)
        tree("restore", "--source", proof.new.id, "--staged", "--worktree", "--", "tests")
        proof.before = run("before")
    tree("checkout", "-q", "--force", "--detach", proof.new.id)
    if tests:
        proof.after = run("after")


def of_series(project: Project, choice: str | None, backend: str | None) -> dict[int, Proof]:
    with project.locked():
        checkout = apply.ensure(project)
        commits = checkout.commits()
        numbers = series.select(choice, len(commits))
        if not numbers:
            raise SeriesError("the series is empty, so there is nothing to prove")
        if left := checkout.uncommitted():
            console.warn(
                f"only commits are proven; the checkout also holds:{console.bullets(left)}"
            )
        built = runtime.build(project.pin, checkout.git, backend)
        lint.prepare(project.pin)
        logs = project.work / "prove"
        files.remove(logs)
        workers = min(built.capacity(), len(numbers))
        trees: SimpleQueue[Git] = SimpleQueue()
        for worker in range(workers):
            trees.put(apply.scratch_tree(checkout, str(worker)))

        def prove(number: int) -> Proof:
            commit, tree = commits[number - 1], trees.get()
            try:
                proof = begin(tree, commit.parents[0], commit)
                run_tests(proof, project.pin, backend, tree, logs / f"{number:04d}")
                proof.linters = lint.run(project.pin, tree.path, proof.changed)
            finally:
                trees.put(tree)
            console.say(f"  patch {number}: {proof.problem or 'proven'}")
            return proof

        with console.progress(f"Proving {console.count(len(numbers), 'patch')}"):
            return dict(zip(numbers, process.in_parallel(prove, numbers, workers), strict=True))


def _row(number: int, proof: Proof) -> Sequence[str]:
    ran = sum(case.outcome != "skipped" for case in proof.before)
    linted = [case.outcome == "passed" for case in proof.linters]
    return (
        str(number),
        proof.new.subject,
        f"{len(proof.failed_first)} of {ran} fail" if ran else "-",
        tally(proof.after) if proof.after else "-",
        f"{sum(linted)} of {len(linted)} pass" if linted else "none ran",
        "NOT PROVEN" if proof.problem else "docs only" if proof.docs_only else "proven",
    )


def show(project: Project, proofs: dict[int, Proof]) -> None:
    """Print the table, and raise if any patch is not proven."""
    header = ("#", "Patch", "On its parent", "With it", "Linters", "Verdict")
    console.table(header, [_row(number, proof) for number, proof in proofs.items()])
    for number, proof in proofs.items():
        for case in proof.linters:
            if case.outcome == "failed":
                console.say(f"\npatch {number}, {case.id}:\n{process.tail(case.detail)}")
    if problems := [f"patch {n}: {proof.problem}" for n, proof in proofs.items() if proof.problem]:
        raise SeriesError(
            f"not proven:{console.bullets(problems)}", f"Logs: {project.work / 'prove'}"
        )
