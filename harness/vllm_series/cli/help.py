"""The `help` command."""

import click

from vllm_series.cli.options import cli
from vllm_series.system import console


@cli.command("help")
@click.pass_context
def show_help(context: click.Context) -> None:
    """List the commands."""
    console.out(context.find_root().get_help())
