"""The commands that look after a project's own files."""

import click

from vllm_series.cli import show
from vllm_series.cli.options import Heading, force_option, switch
from vllm_series.pins.project import Project
from vllm_series.system import console

HEADING = Heading("Look after the project")


@HEADING.command("lock")
def lock(project: Project) -> None:
    """Resolve the pin's environments again and rewrite its lock files."""
    from vllm_series.commands import lock

    console.out("\n".join(map(str, lock.run(project))))


@HEADING.command("clean")
@force_option
def clean_work(project: Project, force: bool) -> None:
    """Remove what can be made again. Your own work is never removed."""
    from vllm_series.commands import clean

    show.cleaned(project, clean.remove(project, force=force))


@HEADING.command_without_pin("test")
@click.option("--only", help="Run the tests of one room, such as `checks`, and no linter.")
@switch("--quick", "Leave out the type checker, and the slow tests.")
def test(only: str | None, quick: bool) -> None:
    """Run the harness's own tests, linters and type checker."""
    from vllm_series.commands import selftest

    selftest.run(only, quick=quick)


@HEADING.command_without_pin("help")
@click.pass_context
def show_help(context: click.Context) -> None:
    """List the commands."""
    console.out(context.find_root().get_help())
