"""What a report comes to, in the words that the terminal and the page share."""

from collections.abc import Iterator
from dataclasses import dataclass

from vllm_series.report.results import Case, PatchResult, Report, Status, Step, StepKind, failures
from vllm_series.system import console

# What one passed case of each kind of step is called.
_CASES = {
    StepKind.UPSTREAM: "upstream test",
    StepKind.UNIT: "unit test",
    StepKind.GPU_UNIT: "GPU test",
    StepKind.LIVE: "live case",
    StepKind.API: "API probe",
}


@dataclass(frozen=True)
class Failures:
    """The failures of one step that belong to one patch, or to none that is known."""

    title: str
    cases: list[Case]


def _title(report: Report, step: Step, case: Case) -> str:
    for patch in report.patches:
        if case.patch == patch.number:
            return f'Patch {patch.number}, "{patch.subject}", fails the step "{step.name}"'
    if case.patch:
        return f'The changes that are not committed fail the step "{step.name}"'
    for patch in report.patches:
        if case in (*patch.tests, *patch.live):
            return f'Patch {patch.number}, "{patch.subject}", has {step.name} that fail'
    return f'The series fails the step "{step.name}"'


def of_step(report: Report, step: Step) -> list[Failures]:
    grouped: dict[str, list[Case]] = {}
    for case in failures(step.cases):
        grouped.setdefault(_title(report, step, case), []).append(case)
    return [Failures(title, cases) for title, cases in grouped.items()]


def unreached(report: Report) -> list[PatchResult]:
    return [patch for patch in report.patches if patch.reach and not patch.reach.reached]


def _listed(parts: list[str]) -> str:
    *others, last = parts
    return f"{', '.join(others)} and {last}" if others else last


def _covered(report: Report) -> Iterator[str]:
    if report.first(StepKind.STATIC):
        yield "the static step"
    for kind, noun in _CASES.items():
        cases = [case for step in report.steps if step.kind == kind for case in step.cases]
        if passed := sum(case.outcome == Status.PASSED for case in cases):
            yield console.count(passed, noun)
    if tasks := dict.fromkeys(step.accuracy.task for step in report.steps if step.accuracy):
        yield f"accuracy on {', '.join(tasks)}"
    if report.first(StepKind.PERF):
        yield "speed and memory"


def _not_covered(report: Report) -> Iterator[str]:
    if not report.on_gpu:
        yield "a GPU"
    if not any(step.accuracy for step in report.steps):
        yield "accuracy"
    if not report.first(StepKind.PERF):
        yield "speed"
    cases = [case for step in report.steps for case in step.cases]
    if skipped := sum(case.outcome == Status.SKIPPED for case in cases):
        yield console.count(skipped, "skipped case")
    if left := sum(len(step.left_out) for step in report.steps):
        yield f"{console.count(left, 'test file')} left for lack of time"
    reaches = [patch.reach for patch in report.patches if patch.reach]
    total = sum(reach.statements for reach in reaches)
    if missed := total - sum(reach.executed for reach in reaches):
        yield f"{missed} of the {total} new statements"


def coverage(report: Report) -> str:
    """Say in one sentence what a pass stands for."""
    covered = _listed(list(_covered(report)) or ["the steps above"])
    gaps = list(_not_covered(report))
    return f"This covered {covered}" + (f"; it did not cover {_listed(gaps)}." if gaps else ".")
