"""The commands that look after a project's own files."""

import click

from vllm_series.cli import show
from vllm_series.cli.options import Job, force_option
from vllm_series.pins.project import Project
from vllm_series.system import console

JOB = Job("Look after the project")


@JOB.command("lock")
def lock(project: Project) -> None:
    """Resolve the pin's environments again and rewrite its lock files."""
    from vllm_series.checkout import apply
    from vllm_series.runtime import locks

    project.require_own_series()
    console.out("\n".join(map(str, locks.lock(project, apply.ensure(project).path))))


@JOB.command("clean")
@force_option
def clean_work(project: Project, force: bool) -> None:
    """Remove what can be made again. Your own work is never removed."""
    from vllm_series.commands import clean

    show.cleaned(project, clean.remove(project, force=force))


@JOB.command_without_pin("test")
def test() -> None:
    """Run the harness's own tests, linters and type checker."""
    from vllm_series.commands import selftest

    selftest.run()


@JOB.command_without_pin("help")
@click.pass_context
def show_help(context: click.Context) -> None:
    """List the commands."""
    console.out(context.find_root().get_help())
