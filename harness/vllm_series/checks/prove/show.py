"""Printing the proofs. A patch that is not proven is printed, and then raised."""

from collections.abc import Sequence

from vllm_series.checks.prove.hunks import JudgedHunk, Need
from vllm_series.checks.prove.proof import Proof
from vllm_series.engine.report.results import Status, error_line, failures, tally
from vllm_series.pins.project import Project
from vllm_series.system import console, hints, process
from vllm_series.system.errors import SeriesError


def _verdict(proof: Proof) -> str:
    if proof.problem:
        return "NOT PROVEN"
    return "docs only" if proof.docs_only else "proven"


def _proof_row(number: int, proof: Proof) -> Sequence[str]:
    ran = sum(case.outcome != Status.SKIPPED for case in proof.before)
    linted = [case.outcome == Status.PASSED for case in proof.linters]
    return (
        str(number),
        proof.new.subject,
        f"{len(proof.failed_first)} of {ran} fail" if ran else "-",
        tally(proof.after) if proof.after else "-",
        proof.upstream.summary if proof.upstream and proof.upstream.cases else "none ran",
        f"{sum(linted)} of {len(linted)} pass" if linted else "none ran",
        _verdict(proof),
        f"reused from {proof.reused}" if proof.reused else "",
    )


def _hunks(found: dict[int, list[JudgedHunk]]) -> list[str]:
    """Print what became of the hunks, and return a line for each that no test needs."""
    console.out("")
    header = ("#", "Needed", "Only an import or name error", "Not needed", "Left out")
    counts = [
        (n, *(sum(h.need == need for h in hunks) for need in Need)) for n, hunks in found.items()
    ]
    console.table(header, [list(map(str, row)) for row in counts])
    for number, hunks in found.items():
        if places := [str(hunk) for hunk in hunks if hunk.need == Need.BY_NAME]:
            console.out(f"Patch {number}, {Need.BY_NAME}: {', '.join(places)}")
    return [
        f"patch {number}: no test needs the hunk at {hunk}"
        for number, hunks in found.items()
        for hunk in hunks
        if hunk.need == Need.UNNEEDED
    ]


def proofs(
    project: Project, found: dict[int, Proof], hunks: dict[int, list[JudgedHunk]] | None = None
) -> None:
    tests = ("Tests without it", "Tests with it", "Upstream's tests")
    header = ("#", "Patch", *tests, "Linters", "Verdict", "")
    console.table(header, [_proof_row(number, proof) for number, proof in found.items()])
    if any(proof.upstream is None and not proof.flaws for proof in found.values()):
        console.out(
            "\nUpstream's tests were not run, as that would take too long for so many patches. "
            f"They are with {hints.option('patch')} or {hints.option('hunks', True)}."
        )
    for number, proof in found.items():
        for case in failures(proof.linters):
            console.say(f"\npatch {number}, {case.id}:\n{process.tail(case.detail)}")
        if faults := [f"{c.id}: {error_line(c)}" for c in (*proof.flaws, *proof.broken)]:
            console.say(f"\nWhat patch {number} breaks:{console.bullets(faults)}")
    problems = [f"patch {n}: {proof.problem}" for n, proof in found.items() if proof.problem]
    if hunks:
        problems += _hunks(hunks)
    if problems:
        logs = project.work / "prove"
        hint = f"The logs are in {logs}" if logs.exists() else ""
        raise SeriesError(f"not proven:{console.bullets(problems)}", hint)
