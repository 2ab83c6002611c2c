"""The `eval` command: the accuracy gate alone."""

from vllm_series.commands import check
from vllm_series.commands.check_options import Options
from vllm_series.pins.project import Project
from vllm_series.report.results import Report


def run(project: Project, options: Options) -> Report:
    with check.begin(project, options) as listing:
        return listing.run(listing.gates(listing.plans()))
