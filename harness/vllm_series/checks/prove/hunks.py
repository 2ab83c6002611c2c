"""Whether each hunk of a patch's source is needed: without it, one of the patch's tests fails."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from vllm_series.build import backends
from vllm_series.build.job import CompileError
from vllm_series.build.runtime import BackendChoice
from vllm_series.checks.prove.proof import Proof, is_real_failure
from vllm_series.engine.report.results import Status
from vllm_series.importing import placing
from vllm_series.pins.pin import Pin
from vllm_series.pysource import equivalence
from vllm_series.series import unified
from vllm_series.series.checkout import scratch
from vllm_series.serving.warm import Pool
from vllm_series.system import files, process
from vllm_series.system.git import Git
from vllm_series.testing import listed, pytest_run

# Without a hunk, a loop may never end. The tests get this long, and this many times what they took.
_PATIENCE_SECONDS = 600
_SLOWDOWN = 10

_NAME_ERROR = re.compile(
    r"^E +(?:ImportError|ModuleNotFoundError|NameError|UnboundLocalError|SyntaxError"
    r"|IndentationError)\b|name '\w+' is not defined",
    re.MULTILINE,
)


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
    pool: Pool,
) -> JudgedHunk:
    """Run the patch's tests in the scratch `tree` without the hunk, until one fails."""
    hunk = JudgedHunk(removal.path, removal.line, Need.UNNEEDED)
    scratch.switch(tree, proof.new.id)
    path = tree.path / removal.path
    if removal.content is None:
        path.unlink()
    else:
        files.write(path, removal.content)

    try:
        built = pool.runtime(backends.build(pin, tree, backend))
    except CompileError:
        return JudgedHunk(removal.path, removal.line, Need.BY_NAME, "the build")
    # The tests that fail without the whole patch are the likeliest to fail without a part of it.
    passed = [case.id for case in proof.after if case.outcome == Status.PASSED]
    likely = {case.id.partition("[")[0] for case in proof.failed_first}
    tests = sorted(
        dict.fromkeys(n.partition("[")[0] for n in passed), key=lambda n: n not in likely
    )
    limit = _PATIENCE_SECONDS + _SLOWDOWN * sum(case.seconds for case in proof.after)
    try:
        cases = listed.run(
            pin, built, tests, log, gpu=built.on_gpu, options=["--exitfirst"], timeout=limit
        )
    except process.TimedOutError:
        return JudgedHunk(removal.path, removal.line, Need.NEEDED, "a test that no longer ends")
    for case in cases:
        if is_real_failure(case) and any(pytest_run.belongs_to(node, case.id) for node in passed):
            hunk.need = Need.BY_NAME if _NAME_ERROR.search(case.detail) else Need.NEEDED
            hunk.test = case.id
        elif case.id == pytest_run.WHOLE_RUN and _NAME_ERROR.search(
            case.detail.replace("  E", "E")
        ):
            hunk.need = Need.BY_NAME
            hunk.test = "the loading of conftest.py"
        elif case.id == pytest_run.WHOLE_RUN and re.search(r"^ +E +\w*Error", case.detail, re.M):
            hunk.need = Need.NEEDED
            hunk.test = "the loading of conftest.py"
    return hunk
