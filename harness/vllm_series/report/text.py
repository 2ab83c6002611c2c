"""The summary on the terminal."""

from vllm_series.checks.pytest_run import error_line
from vllm_series.report.results import Claim, Paired, Report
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
        failed = [case for case in step.cases if case.outcome == "failed"]
        for case in failed[:_MOST_FAILURES]:
            print(f"FAILED {case.id}: {error_line(case)[:200]}")
        if len(failed) > _MOST_FAILURES:
            print(f"... and {len(failed) - _MOST_FAILURES} more in {step.name}")
        if step.accuracy:
            print(f"\n{step.accuracy.task} on {step.accuracy.model}")
            for claim in step.accuracy.claims:
                print(f"  {headline(claim)}")
                if claim.paired:
                    print(f"    {figures(claim.paired)}")
            for note in step.accuracy.notes:
                print(f"  {note}")
    print()
    rows = [(s.name, s.status, console.duration(s.seconds), s.summary) for s in report.steps]
    console.table(("Step", "Result", "Time", ""), rows)
    if report.differences:
        print(f"\nThe checkout differs from the patch files: {'; '.join(report.differences)}")
    print(
        f"\n{'PASSED' if report.passed else 'FAILED'}: vLLM {report.pin} {report.backend}".rstrip()
    )
