"""The `eval` command: the gate alone, which compares the replies over the API and the scores."""

from vllm_series.commands import check
from vllm_series.commands.check_options import Options
from vllm_series.pins.project import Project
from vllm_series.report.results import Report


def run(project: Project, options: Options) -> Report:
    with check.begin(project, options) as listing:
        plans = listing.plans()
        return listing.run([*listing.api(plans), *listing.gates(plans)])
