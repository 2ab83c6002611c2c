"""The `prove` command."""

from queue import SimpleQueue

from vllm_series.checkout import apply
from vllm_series.checks import lint, prove
from vllm_series.checks.prove import Proof
from vllm_series.patchfiles import series
from vllm_series.pins.project import Project
from vllm_series.runtime import backends
from vllm_series.system import console, files, process
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import Git


def of_series(project: Project, choice: str | None, backend: str | None) -> dict[int, Proof]:
    """Prove the chosen patches, or all of them, and return each proof by patch number."""
    with project.locked():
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
        lint.prepare(project.pin, checkout.path)
        logs = project.work / "prove"
        files.remove(logs)
        workers = min(built.capacity(), len(numbers))
        trees: SimpleQueue[Git] = SimpleQueue()
        for worker in range(workers):
            trees.put(apply.scratch_tree(checkout, str(worker)))

        def prove_one(number: int) -> Proof:
            commit, tree = commits[number - 1], trees.get()
            try:
                proof = prove.begin(tree, commit.parents[0], commit)
                prove.run_tests(proof, project.pin, built.backend, tree, logs / f"{number:04d}")
                proof.linters = lint.run(project.pin, tree.path, proof.changed)
            finally:
                trees.put(tree)
            console.say(f"  patch {number}: {proof.problem or 'proven'}")
            return proof

        with console.progress(f"Proving {console.count(len(numbers), 'patch')}"):
            return dict(zip(numbers, process.in_parallel(prove_one, numbers, workers), strict=True))
