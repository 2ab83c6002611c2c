"""The summary on the terminal."""

from collections.abc import Iterator

from vllm_series.report import findings, speed
from vllm_series.report.results import (
    Case,
    Claim,
    Difference,
    Paired,
    Report,
    Status,
    Step,
    StepKind,
    error_line,
)
from vllm_series.system import console

REHEARSAL = "This was a rehearsal of the GPU run on the CPU. Nothing ran on a GPU."

_MOST_FAILURES = 10


def figures(paired: Paired) -> str:
    smallest = paired.detectable_drop
    return (
        f"{paired.before:.3f} -> {paired.after:.3f} on {paired.samples} samples, "
        f"change {paired.change:+.3f} [{paired.low:+.3f}, {paired.high:+.3f}], "
        f"lost {paired.lost}, gained {paired.gained}, p = {paired.p_value:.3g}, "
        f"smallest detectable drop {'none' if smallest is None else f'{smallest:.3f}'}"
    )


def headline(claim: Claim) -> str:
    return f"{claim.name}: {claim.verdict}{'' if claim.gated else ', not gated'} ({claim.reason})"


def _short(text: str, most: int = 300) -> str:
    return repr(text) if len(text) <= most else f"... {text[-most:]!r}"


def difference(found: Difference) -> list[str]:
    """Return the lines that say where two servers' outputs first differ."""
    token = f", token {found.token}" if found.token else ""
    return [
        f"First difference: {found.where}{token}",
        f"  prompt:    {_short(found.prompt)}",
        *([f"  after:     {_short(found.common)}"] if found.common else []),
        f"  unpatched: {found.unpatched}",
        f"  patched:   {found.patched}",
    ]


def evidence(claim: Claim) -> list[str]:
    """Return the lines that go under a claim's headline."""
    lines = [figures(claim.paired)] if claim.paired else []
    if claim.difference:
        lines += difference(claim.difference)
    if claim.sight:
        lines.append(f"This run could have seen {claim.sight}.")
    return lines


def summary(step: Step) -> str:
    reused = f"; reused from {step.reused}" if step.reused else ""
    old = step.unpatched_reused and not step.reused
    return (
        step.summary + reused + (f"; unpatched reused from {step.unpatched_reused}" if old else "")
    )


def _case_lines(label: str, cases: list[Case], step: Step) -> Iterator[str]:
    for case in cases[:_MOST_FAILURES]:
        yield f"{label} {case.id}: {error_line(case)[:200]}"
    if len(cases) > _MOST_FAILURES:
        yield f"... and {len(cases) - _MOST_FAILURES} more in {step.name}"


def _step_lines(report: Report, step: Step) -> Iterator[str]:
    for finding in findings.of_step(report, step):
        yield f"\n{finding.title}:"
        yield from (f"  {line}" for line in _case_lines("FAILED", finding.cases, step))
    skipped = [case for case in step.cases if case.outcome == Status.SKIPPED]
    # What the pin rules out on every machine is no news; on a GPU it depends on the card.
    skipped = [case for case in skipped if not case.excused or step.kind == StepKind.GPU_UNIT]
    yield from _case_lines("SKIPPED", skipped, step)
    if step.detail and not step.error:
        yield step.detail
    if step.accuracy:
        yield f"\n{step.name}: {step.accuracy.task} on {step.accuracy.model}"
        for claim in step.accuracy.claims:
            yield f"  {headline(claim)}"
            yield from (f"    {line}" for line in evidence(claim))
        yield from (f"  {note}" for note in step.accuracy.notes)
    if step.speed:
        yield from speed.findings(report, step.speed)


def not_saved(report: Report) -> str:
    return f"Nothing was saved or reused, since {console.some(report.unhashable)} cannot be hashed."


def show(report: Report) -> None:
    # What did not pass comes first, and then the command that repeats it.
    lines = [line for s in report.steps if not s.holds for line in _step_lines(report, s)]
    if report.command and not report.passed:
        lines.append(f"\nTo repeat what did not pass: {report.command}")
    lines += [line for s in report.steps if s.holds for line in _step_lines(report, s)]
    console.out("".join(f"{line}\n" for line in lines))
    for found in (step.speed for step in report.steps if step.speed):
        console.table(speed.HEADER, map(speed.row, found.measures))
        console.out("".join(f"{note}\n" for note in found.notes))
    rows = [(s.name, s.status, console.duration(s.seconds), summary(s)) for s in report.steps]
    console.table(("Step", "Result", "Time", ""), rows)
    if report.differences:
        console.out(f"\nThe checkout differs from the patch files: {'; '.join(report.differences)}")
    if report.unhashable:
        console.out(f"\n{not_saved(report)}")
    for patch in findings.unreached(report):
        console.warn(f'no test and no probe reached patch {patch.number}, "{patch.subject}"')
    if report.passed:
        console.out(f"\n{findings.coverage(report)}")
    if report.rehearsal:
        console.out(f"\n{REHEARSAL}")
    console.out(f"\n{report.verdict.upper()}: vLLM {report.pin} {report.backend}".rstrip())
