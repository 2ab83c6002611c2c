"""The `init` command."""

from pathlib import Path

import click

from vllm_series.cli.options import command
from vllm_series.pins.project import Project


@command("init")
@click.option("--version", help="Start an empty series on this release, sdist or clone instead.")
def init(project: Project, version: str | None, patches: Path | None = None) -> None:
    """Start a series of your own: a copy of a shipped one, or an empty one."""
    from vllm_series.new_pin import init, show

    show.new_pin(init.empty(project, version, patches) if version else init.copy(project))
