"""What a report comes to, in the words that the terminal and the page share."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from vllm_series.engine.report.results import (
    Case,
    PatchResult,
    Report,
    Status,
    Step,
    failures,
)
from vllm_series.system import console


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


def _covered(report: Report) -> list[str]:
    passed = Counter[str]()
    for step in report.steps:
        passed[step.noun] += sum(case.outcome == Status.PASSED for case in step.cases)
    parts = (
        console.count(passed[step.noun], step.noun)
        if step.noun and passed[step.noun]
        else step.covers()
        for step in report.steps
    )
    return list(filter(None, dict.fromkeys(parts)))


def _not_covered(report: Report) -> Iterator[str]:
    if not report.on_gpu:
        yield "a GPU"
    yield from report.not_checked
    cases = [case for step in report.steps for case in step.cases]
    if skipped := sum(case.outcome == Status.SKIPPED for case in cases):
        yield console.count(skipped, "skipped case")
    if left := sum(len(step.left_out) for step in report.steps):
        yield console.count(left, "lower-ranked test file")
    modes = {step.mode for step in report.steps}
    if "eager" in modes and "compiled" not in modes:
        yield "torch.compile"
    if report.on_gpu and report.patches:
        yield "which code ran in compiled mode"
    if accepted := unreached(report):
        yield f"{console.count(len(accepted), 'patch')} that nothing ran"
    reaches = [patch.reach for patch in report.patches if patch.reach]
    total = sum(reach.statements for reach in reaches)
    if missed := total - sum(reach.executed for reach in reaches):
        yield f"{missed} of the {total} new statements"


def coverage(report: Report) -> str:
    """Say in one sentence what a pass stands for."""
    covered = _listed(_covered(report) or ["the steps above"])
    gaps = list(_not_covered(report))
    return f"This covered {covered}" + (f"; it did not cover {_listed(gaps)}." if gaps else ".")
