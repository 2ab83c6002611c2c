"""The `eval` command."""

from typing import Any

from vllm_series.cli.options import accuracy_options, backend_option, command, switch
from vllm_series.pins.project import Project


@command("eval")
@backend_option
@switch("--bisect", "If the gate fails, find the first patch at which it does.")
@accuracy_options
def evaluate(project: Project, **options: Any) -> None:
    """Run the gate alone: compare replies and scores with the release's."""
    from vllm_series.checks import pipeline
    from vllm_series.checks.options import Options
    from vllm_series.engine.report import text

    text.conclude(pipeline.evaluate(project, Options(**options)), project.report)
