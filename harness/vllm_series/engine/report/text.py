"""The summary on the terminal."""

from collections.abc import Iterator
from pathlib import Path

from vllm_series.engine.report import findings
from vllm_series.engine.report.results import Case, Report, Status, Step, error_line
from vllm_series.system import console, hints
from vllm_series.system.errors import SeriesError, UsageError

REHEARSAL = "This was a rehearsal of the GPU run on the CPU. Nothing ran on a GPU."

_MOST_FAILURES = 10


def summary(step: Step) -> str:
    reused = f"; reused from {step.reused}" if step.reused else ""
    old = step.unpatched_reused and not step.reused
    if old:
        reused += f"; unpatched reused from {step.unpatched_reused}"
    return step.summary + (f"; {step.mode}" if step.mode else "") + reused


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
    skipped = [case for case in skipped if not case.excused or step.lists_excused]
    yield from _case_lines("SKIPPED", skipped, step)
    if step.detail and not step.error:
        yield step.detail
    yield from step.lines(report)


def not_saved(report: Report) -> str:
    return f"Nothing was saved or reused, since {console.some(report.unhashable)} cannot be hashed."


def show(report: Report) -> None:
    # What did not pass comes first, and then the command that repeats it.
    lines = [line for s in report.steps if not s.is_ok for line in _step_lines(report, s)]
    if report.command and not all(step.is_ok for step in report.steps):
        lines.append(f"\nTo repeat what did not pass: {report.command}")
    lines += [line for s in report.steps if s.is_ok for line in _step_lines(report, s)]
    console.out("".join(f"{line}\n" for line in lines))
    for step in report.steps:
        step.print_table()
    if tested := [(str(p.number), p.subject, p.tested_by) for p in report.patches if p.tested_by]:
        console.table(("#", "Patch", "What ran its code"), tested)
        console.out("")
    rows = [(s.name, s.status, console.duration(s.seconds), summary(s)) for s in report.steps]
    console.table(("Step", "Result", "Time", ""), rows)
    if report.differences:
        console.out(f"\nThe checkout differs from the patch files: {'; '.join(report.differences)}")
    if report.unhashable:
        console.out(f"\n{not_saved(report)}")
    if report.passed:
        console.out(f"\n{findings.coverage(report)}")
    if report.quick:
        console.out(f"\nThis was a quick look. Only {hints.command('check')} can pass a series.")
    if report.rehearsal:
        console.out(f"\n{REHEARSAL}")
    console.out(f"\n{report.verdict.upper()}: vLLM {report.pin} {report.backend}".rstrip())


def raise_error(report: Report) -> None:
    """Raise the error that stopped a step, if one did."""
    for step in report.steps:
        if step.error:
            kind = UsageError if step.error.missing_prerequisite else SeriesError
            raise kind(step.error.message, step.error.hint)


def require_passed(report: Report, folder: Path) -> None:
    raise_error(report)
    if bad := ", ".join(f"{s.name} {s.status}" for s in report.steps if not s.is_ok):
        raise SeriesError(bad, f"The logs are in {folder / 'logs'}")


def conclude(report: Report, folder: Path) -> None:
    """Print the summary, and raise unless the run passed."""
    show(report)
    console.out(f"Report: {folder / 'report.html'}")
    require_passed(report, folder)
