"""The `perf` command."""

from typing import Any

import click

from vllm_series.cli.options import FILE, backend_option, command, json_option, switch
from vllm_series.pins.project import Project
from vllm_series.system import console


@command("perf")
@backend_option
@click.option("--model", help="A Hub id or a folder.")
@click.option("--args", help="More arguments for both servers.")
@click.option("--patched-args", help="More arguments for the patched server alone.")
@click.option("--prompts", type=FILE, help="Your own prompts: text lines or JSON lines.")
@click.option("--margin", type=float, help="The cost to rule out (default 0.05).")
@click.option("--seconds", type=float, help="How long to go on trying (default 1500).")
@switch("--bisect", "If a measure fails, find the first patch that costs.")
@json_option
def compare_speed(
    project: Project,
    patched_args: str | None,
    margin: float | None,
    seconds: float | None,
    json: bool,
    **options: Any,
) -> None:
    """Compare the speed and memory of the patched and unpatched servers."""
    from vllm_series.checks import pipeline
    from vllm_series.checks.options import Options
    from vllm_series.checks.speed import result
    from vllm_series.engine.report import text

    found = pipeline.compare_speed(
        project, Options(**options), patched_args=patched_args, margin=margin, seconds=seconds
    )
    if json:
        console.json_object(result.as_json(found))
        text.require_passed(found, project.report)
    else:
        text.conclude(found, project.report)
