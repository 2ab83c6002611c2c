"""The `check` command."""

from typing import Any

from vllm_series.cli.options import (
    accuracy_options,
    backend_option,
    command,
    compare_option,
    perf_option,
    switch,
    thorough_option,
)
from vllm_series.pins.project import Project
from vllm_series.system import console


@command("check")
@backend_option
@compare_option
@thorough_option
@perf_option
@switch("--quick", "Look only for a fault in what has changed since the last check.")
@switch("--plan", "Print the steps, and the upstream tests that would run. Run nothing.")
@accuracy_options
def check(project: Project, plan: bool, **options: Any) -> None:
    """Apply and build, then look for anything that the series breaks."""
    from vllm_series.checks import pipeline
    from vllm_series.checks.options import Options
    from vllm_series.engine.report import text

    if plan:
        steps = pipeline.explain(project, Options(**options))
        for number, (name, lines) in enumerate(steps.items(), start=1):
            console.out(f"{number}. {name}" + "".join(f"\n     {line}" for line in lines))
    else:
        text.conclude(pipeline.check(project, Options(**options)), project.report)
