"""Whether each hunk of a patch's source is needed: without it, one of the patch's tests fails."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from msgspec.structs import replace

from vllm_series.build import backends
from vllm_series.build.job import CompileError
from vllm_series.build.runtime import BackendChoice
from vllm_series.checks.prove.proof import Proof, is_real_failure
from vllm_series.engine.report.results import Cause, Status
from vllm_series.importing import placing
from vllm_series.pins.pin import Pin
from vllm_series.pysource import equivalence
from vllm_series.series import unified
from vllm_series.series.checkout import scratch
from vllm_series.system import files
from vllm_series.system.git import Git
from vllm_series.testing import listed
from vllm_series.testing.results import Outcome, belongs_to
from vllm_series.testing.sandbox import Sandbox

# Without a hunk, a loop may never end. The tests get this long, and this many times what they took.
_PATIENCE_SECONDS = 600
_SLOWDOWN = 10


class Need(StrEnum):
    NEEDED = "needed"
    BY_NAME = "caught only by an import or name error"
    UNNEEDED = "no test needs it"
    WORDING = "comments, docstrings, help text, types or a dropped import"


@dataclass
class JudgedHunk:
    path: str
    # Where it starts in the patched file.
    line: int
    need: Need
    # The first test that fails without it.
    test: str = ""

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"


@dataclass(frozen=True)
class Removal:
    """One hunk, and its file as it is without that hunk. None stands for no file."""

    path: str
    line: int
    content: bytes | None
    only_wording: bool


def removals(pin: Pin, repo: Git, proof: Proof) -> Iterator[Removal]:
    """Yield the patch file's hunks in the package and in its kernels."""
    for path in proof.changed:
        is_source = path.startswith("vllm/") or pin.config.is_native(path)
        if not is_source or equivalence.is_documentation(path):
            continue
        old, new = (repo.read(revision, path) for revision in (proof.old, proof.new.id))
        versions: list[tuple[int, bytes | None]] = [(1, old)] if old != new else []
        if old and new and old != new and b"\0" not in old + new:
            blobs = (f"{revision}:{path}" for revision in (proof.old, proof.new.id))
            (diff,) = unified.parse(repo.run("diff", "--no-ext-diff", "-U3", *blobs).stdout)[1]
            versions = [
                (hunk.new_start, placing.apply(new, [hunk.reversed()], fuzz=False)[0])
                for hunk in diff.hunks
            ]
        for line, content in versions:
            both = content is not None and new is not None
            same = both and equivalence.same_code(
                path, content or b"", new or b"", ignore_types=True
            )
            yield Removal(path, line, content, same)


def judge(
    removal: Removal,
    proof: Proof,
    pin: Pin,
    backend: BackendChoice,
    tree: Git,
    log: Path,
    sandbox: Sandbox,
) -> JudgedHunk:
    """Run the patch's tests in the scratch `tree` without the hunk, until one fails."""
    hunk = JudgedHunk(removal.path, removal.line, Need.UNNEEDED)
    if not proof.after:
        return hunk
    scratch.switch(tree, proof.new.id)
    path = tree.path / removal.path
    if removal.content is None:
        path.unlink()
    else:
        files.write(path, removal.content)

    try:
        built = backends.build(pin, tree, backend)
    except CompileError:
        return JudgedHunk(removal.path, removal.line, Need.BY_NAME, "the build")
    # The tests that fail without the whole patch are the likeliest to fail without a part of it.
    passed = [case.id for case in proof.after if case.outcome == Status.PASSED]
    likely = {case.id.partition("[")[0] for case in proof.failed_first}
    tests = sorted(
        dict.fromkeys(n.partition("[")[0] for n in passed), key=lambda n: n not in likely
    )
    limit = _PATIENCE_SECONDS + _SLOWDOWN * max(case.seconds for case in proof.after)
    with sandbox.outside(built, log) as worker:
        for job in listed.jobs_for(built.tree, tests, list(listed.barred(pin, gpu=built.on_gpu))):
            for result in worker.run(replace(job, per_test=limit, exit_first=True)):
                if not any(belongs_to(test, result.test) for test in passed):
                    continue
                if result.outcome is Outcome.TOO_SLOW:
                    return JudgedHunk(
                        hunk.path, hunk.line, Need.NEEDED, "a test that no longer ends"
                    )
                if is_real_failure(result.as_case()):
                    need = Need.BY_NAME if result.cause is Cause.NAME else Need.NEEDED
                    return JudgedHunk(hunk.path, hunk.line, need, result.test)
    return hunk
