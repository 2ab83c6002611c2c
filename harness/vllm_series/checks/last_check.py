"""What the last check of a pin tested and found, which the next one starts from."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

from vllm_series.engine.report.results import Report, Status, failures
from vllm_series.engine.run import Run
from vllm_series.pins.project import Project
from vllm_series.system import formats
from vllm_series.system.errors import SeriesError


class LastCheck(Struct):
    format: Literal[1] = 1
    # The tree of the last whole check that came to its end.
    tree: str = ""
    # By the kind of each step that failed, its failed cases.
    failed: dict[str, list[str]] = {}
    # The trees that a thorough check has failed, each with the names of what failed.
    failed_thoroughly: dict[str, list[str]] = {}


def _path(project: Project) -> Path:
    return project.work / "last-check.json"


def load(project: Project) -> LastCheck:
    try:
        return formats.load(_path(project), LastCheck, newest=1)
    except (OSError, SeriesError):
        return LastCheck()


def key(run: Run) -> str:
    return f"{run.snapshot.tip.tree} {run.cache_key}"


def save(run: Run, report: Report, *, thorough: bool) -> None:
    """Call this only for a run in which the build passed."""
    last = load(run.project)
    failed = [step for step in report.steps if step.status == Status.FAILED]
    last.failed = {}
    for step in failed:
        last.failed.setdefault(step.kind, []).extend(case.id for case in failures(step.cases))
    if not report.quick:
        last.tree = report.tree
    if thorough:
        last.failed_thoroughly.pop(key(run), None)
    if thorough and failed:
        names = [name for s in failed for name in [c.id for c in failures(s.cases)] or [s.name]]
        last.failed_thoroughly[key(run)] = names
    formats.save(_path(run.project), last)
