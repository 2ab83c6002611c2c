"""The `perf` command: the step for speed and memory alone."""

from collections.abc import Sequence

from vllm_series.commands import check
from vllm_series.commands.check_options import Options
from vllm_series.pins.project import Project
from vllm_series.report.results import Report


def run(
    project: Project,
    options: Options,
    *,
    patched_args: Sequence[str] | None = None,
    margin: float | None = None,
    seconds: float | None = None,
) -> Report:
    with check.begin(project, options) as listing:
        return listing.run([listing.perf(patched_args or (), margin=margin, seconds=seconds)])
