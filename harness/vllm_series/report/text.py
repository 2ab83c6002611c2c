"""The summary on the terminal."""

from vllm_series.report.results import Claim, Paired, Report, Status, error_line
from vllm_series.system import console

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


def show(report: Report) -> None:
    for step in report.steps:
        failed = [case for case in step.cases if case.outcome == Status.FAILED]
        for case in failed[:_MOST_FAILURES]:
            console.out(f"FAILED {case.id}: {error_line(case)[:200]}")
        if len(failed) > _MOST_FAILURES:
            console.out(f"... and {len(failed) - _MOST_FAILURES} more in {step.name}")
        if step.accuracy:
            console.out(f"\n{step.accuracy.task} on {step.accuracy.model}")
            for claim in step.accuracy.claims:
                console.out(f"  {headline(claim)}")
                if claim.paired:
                    console.out(f"    {figures(claim.paired)}")
            for note in step.accuracy.notes:
                console.out(f"  {note}")
    console.out("")
    rows = [(s.name, s.status, console.duration(s.seconds), s.summary) for s in report.steps]
    console.table(("Step", "Result", "Time", ""), rows)
    if report.differences:
        console.out(f"\nThe checkout differs from the patch files: {'; '.join(report.differences)}")
    console.out(
        f"\n{'PASSED' if report.passed else 'FAILED'}: vLLM {report.pin} {report.backend}".rstrip()
    )
