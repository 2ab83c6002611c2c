"""The commands that check a series."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vllm_series.cli import show
from vllm_series.cli.options import (
    FILE,
    FOLDER,
    Function,
    Heading,
    backend_option,
    json_option,
    switch,
)
from vllm_series.pins.project import Project

if TYPE_CHECKING:
    from vllm_series.runtime.runtime import BackendChoice

HEADING = Heading("Check it")

fresh_option = switch("--fresh", "Run everything; reuse no saved result.")
thorough_option = switch(
    "--thorough", "Also run the slow live cases, and all chosen upstream tests."
)
perf_option = switch("--perf", "Also compare speed and memory, as `perf` does.")
compare_option = switch("--compare", "Also run the live tests unpatched (default 1).", default=True)


def accuracy_options(function: Function) -> Function:
    for option in (
        fresh_option,
        click.option("--margin", type=float, help="The drop in score to rule out (default 0.03)."),
        click.option("--power", type=float, help="The power of the test (default 0.8)."),
        click.option("--alpha", type=float, help="The false-alarm rate (default 0.05)."),
        click.option("--model", help="The gate's model: a Hub id or a folder."),
        click.option("--limit", type=int, help="How many documents to score."),
        click.option("--data", type=FOLDER, help="A local copy of the public data sets."),
        click.option("--config", type=FILE, help="One of vLLM's lm_eval files, or a list of them."),
        click.option("--include-path", type=FOLDER, help="A folder of your own lm_eval tasks."),
        click.option("--task", help="recall, lambada, gsm8k or any of lm_eval's tasks."),
        click.option("--args", help="More arguments for the gate's servers."),
        click.option("--prompts", type=FILE, help="Your own prompts: text lines or JSON lines."),
    ):
        function = option(function)
    return function


@HEADING.command("check")
@backend_option
@compare_option
@thorough_option
@perf_option
@switch("--plan", "Print the steps, and the upstream tests that would run. Run nothing.")
@accuracy_options
def check(project: Project, plan: bool, **options: Any) -> None:
    """Apply and build, then look for anything that the series breaks."""
    from vllm_series.commands import check, check_options

    if plan:
        show.plan(check.explain(project, check_options.Options(**options)))
    else:
        show.report(project, check.run(project, check_options.Options(**options)))


@HEADING.command("eval")
@backend_option
@switch("--bisect", "If the gate fails, find the first patch at which it does.")
@accuracy_options
def evaluate(project: Project, **options: Any) -> None:
    """Run the gate alone: compare replies and scores with the release's."""
    from vllm_series.commands import check_options, eval

    show.report(project, eval.run(project, check_options.Options(**options)))


@HEADING.command("perf")
@backend_option
@click.option("--model", help="A Hub id or a folder.")
@click.option("--args", help="More arguments for both servers.")
@click.option("--patched-args", help="More arguments for the patched server alone.")
@click.option("--prompts", type=FILE, help="Your own prompts: text lines or JSON lines.")
@click.option("--margin", type=float, help="The cost to rule out (default 0.05).")
@click.option("--seconds", type=float, help="How long to go on trying (default 260).")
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
    from vllm_series.commands import check_options, perf

    chosen = check_options.Options(**options)
    found = perf.run(project, chosen, patched_args=patched_args, margin=margin, seconds=seconds)
    show.speed(project, found, as_json=json)


@HEADING.command("test-gpu")
@partial(backend_option, default="cuda; one for the CPU rehearses the run")
@compare_option
@thorough_option
@perf_option
@accuracy_options
def test_gpu(project: Project, **options: Any) -> None:
    """Run `check` on a GPU, with upstream's GPU tests and a larger model."""
    from vllm_series.commands import check_options, test_gpu

    show.report(project, test_gpu.run(project, check_options.Options(**options)))


@HEADING.command("prove")
@click.option("--patch", help="A number, or several with commas (default: all).")
@switch("--hunks", "Also show that each hunk of source is needed by a test.")
@backend_option
@fresh_option
def prove_series(
    project: Project, patch: str | None, backend: BackendChoice, fresh: bool, hunks: bool
) -> None:
    """Show that each patch's tests fail without it and pass with it."""
    from vllm_series.commands import prove

    found = prove.run(project, patch, backend, fresh=fresh, each_hunk=hunks)
    show.proofs(project, found.proofs, found.hunks)


@HEADING.command("bench")
@click.option("--only", help="The benchmarks to run, with commas between (default: all).")
@click.option("--data", type=FOLDER, help="A folder with sets/, patch sets to carry in dry runs.")
def bench(project: Project, only: str | None, data: Path | None) -> None:
    """Measure the figures in docs/performance.md."""
    from vllm_series.commands.bench import suite

    show.benchmarks(project, suite.measure(project, only, data))
