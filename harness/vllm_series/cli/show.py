"""Printing what the commands return. A result that is a failure is printed, and then raised."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from vllm_series.system import console, hints, process
from vllm_series.system.errors import SeriesError, UsageError

if TYPE_CHECKING:
    from vllm_series.checks.hunks import JudgedHunk
    from vllm_series.checks.prove import Proof
    from vllm_series.commands.audit.run import Audit
    from vllm_series.commands.bench.measure import Timing
    from vllm_series.commands.clean import Cleaned
    from vllm_series.commands.import_files import Imported
    from vllm_series.commands.pr.prepare import PullRequest
    from vllm_series.commands.status import Overview
    from vllm_series.pins.project import Project
    from vllm_series.report.results import Report


def status(found: Overview) -> None:
    console.out(f"vLLM {found.version}, {console.count(len(found.patches), 'patch')}\n")
    rows = [
        (str(number), patch.subject, patch.upstream, "" if patch.exported else "unexported")
        for number, patch in enumerate(found.patches, start=1)
    ]
    console.table(("#", "Patch", "Upstream status", ""), rows)
    if found.differences:
        differences = console.bullets(found.differences)
        console.out(f"\n{found.checkout} differs from the patch files:{differences}")
    else:
        console.out(f"\n{found.checkout} matches the patch files.")
    if found.stashes:
        console.out(f"It also holds {console.count(found.stashes, 'stash')}.")
    for sentence in found.rebases:
        console.out(sentence)


def imported(found: Imported) -> None:
    for name, notes in found.notes:
        console.out(f"{name}{console.bullets(notes)}")
    if found.left_out:
        console.warn(f"not part of the set, so left out: {console.some(found.left_out, 20)}")


def cleaned(project: Project, found: Cleaned) -> None:
    if found.moved_to:
        console.out(
            f"Cleaned {project.work}. The checkout and its work are now in {found.moved_to}"
        )
    elif found.work:
        work = console.bullets(found.work)
        console.out(f"Kept {project.checkout}, which holds work of yours:{work}")
        console.out(f"{hints.command('clean', force=True)} moves it to a backup folder.")
    else:
        console.out(f"Cleaned {project.work}")


def plan(steps: Mapping[str, Sequence[str]]) -> None:
    for number, (name, lines) in enumerate(steps.items(), start=1):
        console.out(f"{number}. {name}" + "".join(f"\n     {line}" for line in lines))


def report(project: Project, found: Report) -> None:
    from vllm_series.report import text

    text.show(found)
    console.out(f"Report: {project.report / 'report.html'}")
    _require_passed(project, found)


def speed(project: Project, found: Report, *, as_json: bool) -> None:
    import msgspec

    if not as_json:
        report(project, found)
        return
    last = found.steps[-1]
    figures = msgspec.to_builtins(last.speed) or {"measures": []}
    console.json_object({"format": 1, "pin": found.pin, "verdict": last.status, **figures})
    _require_passed(project, found)


def _require_passed(project: Project, found: Report) -> None:
    if stopped := next((step for step in found.steps if step.error), None):
        assert stopped.error
        kind = UsageError if stopped.error.missing_prerequisite else SeriesError
        raise kind(stopped.error.message, stopped.error.hint)
    if not found.passed:
        bad = ", ".join(f"{s.name} {s.status}" for s in found.steps if not s.holds)
        raise SeriesError(bad, f"The logs are in {project.report / 'logs'}")


def _proof_row(number: int, proof: Proof) -> Sequence[str]:
    from vllm_series.report.results import Status, tally

    ran = sum(case.outcome != Status.SKIPPED for case in proof.before)
    linted = [case.outcome == Status.PASSED for case in proof.linters]
    return (
        str(number),
        proof.new.subject,
        f"{len(proof.failed_first)} of {ran} fail" if ran else "-",
        tally(proof.after) if proof.after else "-",
        proof.upstream.summary if proof.upstream and proof.upstream.cases else "none ran",
        f"{sum(linted)} of {len(linted)} pass" if linted else "none ran",
        "NOT PROVEN" if proof.problem else "docs only" if proof.docs_only else "proven",
        f"reused from {proof.reused}" if proof.reused else "",
    )


def _hunks(found: dict[int, list[JudgedHunk]]) -> list[str]:
    """Print what became of the hunks, and return a line for each that no test needs."""
    from vllm_series.checks.hunks import Need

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
    from vllm_series.report.results import error_line, failures

    tests = ("Tests without it", "Tests with it", "Upstream's tests")
    header = ("#", "Patch", *tests, "Linters", "Verdict", "")
    console.table(header, [_proof_row(number, proof) for number, proof in found.items()])
    if any(proof.upstream is None and not proof.flaws for proof in found.values()):
        console.out(
            "\nUpstream's tests were not run, as so many patches leave too little time for each. "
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


def new_pin(folder: Path) -> None:
    from vllm_series.pins.pin import Pin
    from vllm_series.runtime import backends

    console.out(f"Made {folder}.")
    with hints.about_new_pin(folder):
        try:
            backends.default_backend(Pin.load(folder))
        except UsageError as error:
            console.out(f"\nNote: {error}.\n{error.hint}\n")
        console.out(f"Next, run {hints.command('apply')}.")


def audit(found: Audit, *, as_json: bool, strict: bool) -> None:
    from vllm_series.commands.audit.asking import RouteVerdict

    if as_json:
        rows = [
            {k: v for k, v in asdict(row).items() if v != "" and v is not False}
            for row in found.routes
        ]
        console.json_object({"format": 1, "cap": found.cap, "routes": rows, "gaps": found.gaps})
    else:
        console.table(
            ("Route", f"Cap of {found.cap}", "Tokens", ""),
            [
                (r.route, r.verdict, "-" if r.tokens is None else str(r.tokens), r.reason)
                for r in found.routes
            ],
        )
    if found.gaps:
        console.warn(f"not tried:{console.bullets(found.gaps)}")
    if over := [row.route for row in found.routes if row.verdict == RouteVerdict.OVER]:
        raise SeriesError(f"over the cap of {found.cap}, or a model's own limit: {', '.join(over)}")
    held = sum(row.verdict == RouteVerdict.HELD for row in found.routes)
    if not held:
        raise SeriesError("no route could be tried, so nothing is known about the cap")
    if erred := [row.route for row in found.routes if row.error]:
        raise SeriesError(
            f"erred or timed out, so the cap is not known to hold: {', '.join(erred)}"
        )
    if strict and (found.gaps or held < len(found.routes)):
        raise SeriesError(f"not all could be tried, which {hints.option('strict')} does not allow")
    console.say(f"The cap held on {held} of {console.count(len(found.routes), 'route')}.")


def given_up(backup: Path) -> None:
    console.out(f"Gave up the rebase. What it held is now in {backup}")


def pull_request(found: PullRequest) -> None:
    submission = found.submission
    clone = found.clone
    for notice in submission.notices:
        console.out(notice)
    console.out(f"Branch {found.branch}" + (f" in {clone}:" if clone else ":"))
    for number, commit in submission.patches.items():
        why = f"\n      needed: {submission.needed[number]}" if number in submission.needed else ""
        console.out(f"  patch {number}: {commit.subject}{why}")
    console.out(f"Files: {found.folder}")
    if found.changes:
        console.out(f"\n{found.changes}")
    console.out(f"\nLeft for you to do:{console.bullets(found.left_to_do)}\n")
    if clone:
        console.out("Then, with your fork as `origin`:")
    else:
        console.out(
            f"Then, in a clone of your fork ({hints.option('upstream')} does this for you):"
        )
    for command in found.commands:
        console.out(f"  {shlex.join(command)}")
    if found.failing:
        raise SeriesError(
            f"the branch is not ready to send; failing: {console.some(found.failing)}"
        )


def benchmarks(project: Project, found: Sequence[Timing]) -> None:
    console.out(f"\nvLLM {project.pin.name} on {process.cores()} cores")
    console.out("Times and ratios are medians. See docs/performance.md for the spread.\n")
    header = ("Ours / reference", "Ours", "Reference", "Ratio", "Spread", "Goal")
    console.table(header, [comparison.row() for comparison in found])
    for comparison in found:
        if comparison.note:
            console.out(comparison.note)
