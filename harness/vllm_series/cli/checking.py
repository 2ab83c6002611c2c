"""The commands that check a series."""

from dataclasses import replace
from functools import partial
from typing import Any

import click

from vllm_series.cli import show
from vllm_series.cli.options import FILE, FOLDER, Function, Job, backend_option, switch
from vllm_series.pins.project import Project
from vllm_series.system import hints, process

JOB = Job("Check it")

fresh_option = switch("--fresh", "Run everything; reuse no saved result.")
compare_option = switch("--compare", "Also run the live tests unpatched (default 1).", default=True)


def _split(_context: click.Context, _option: click.Parameter, text: str | None) -> list[str] | None:
    return None if text is None else process.split(text, hints.option("args"))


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
        click.option("--args", callback=_split, help="More arguments for the gate's servers."),
        click.option("--prompts", type=FILE, help="Your own prompts: text lines or JSON lines."),
    ):
        function = option(function)
    return function


@JOB.command("check")
@backend_option
@compare_option
@switch("--thorough", "Also run the pin's slow live cases.")
@accuracy_options
def check(
    project: Project,
    backend: str | None,
    compare: bool,
    thorough: bool,
    fresh: bool,
    **accuracy: Any,
) -> None:
    """Apply and build, then run the unit tests, the live tests and the accuracy gate."""
    from vllm_series.commands import check

    options = replace(check.options(project, backend, **accuracy), compare=compare, fresh=fresh)
    show.report(project, check.run(project, replace(options, thorough=thorough)))


@JOB.command("eval")
@backend_option
@switch("--bisect", "If the gate fails, find the first patch at which it does.")
@accuracy_options
def evaluate(
    project: Project, backend: str | None, bisect: bool, fresh: bool, **accuracy: Any
) -> None:
    """Run the accuracy gate alone."""
    from vllm_series.commands import check

    options = replace(check.options(project, backend, **accuracy), tests=False, fresh=fresh)
    show.report(project, check.run(project, replace(options, bisect=bisect)))


@JOB.command("test-gpu")
@partial(backend_option, default="cuda; one for the CPU rehearses the run")
@compare_option
@accuracy_options
def test_gpu(
    project: Project, backend: str | None, compare: bool, fresh: bool, **accuracy: Any
) -> None:
    """Run `check` on a GPU, with upstream's GPU tests and a larger model."""
    from vllm_series.commands import check

    options = replace(check.gpu_options(project, backend, **accuracy), compare=compare, fresh=fresh)
    show.report(project, check.run(project, options))


@JOB.command("prove")
@click.option("--patch", help="A number, or several with commas (default: all).")
@switch("--hunks", "Also show that each hunk of source is needed by a test.")
@backend_option
@fresh_option
def prove_series(
    project: Project, patch: str | None, backend: str | None, fresh: bool, hunks: bool
) -> None:
    """Show that each patch's tests fail without it and pass with it."""
    from vllm_series.commands import prove

    found = prove.run(project, patch, backend, fresh=fresh, each_hunk=hunks)
    show.proofs(project, found.proofs, found.hunks)


@JOB.command("bench")
@click.option("--only", help="The benchmarks to run, with commas between (default: all).")
def bench(project: Project, only: str | None) -> None:
    """Measure the figures in docs/performance.md."""
    from vllm_series.commands.bench import suite

    show.benchmarks(project, suite.measure(project, only))
