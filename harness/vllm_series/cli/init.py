"""The `init` command."""

from pathlib import Path

import click

from vllm_series.cli.options import command
from vllm_series.pins.project import Project
from vllm_series.system import hints
from vllm_series.system.errors import UsageError


@command("init")
@click.option("--version", help="Start an empty series on this release, sdist or CLONE@REF.")
@click.option("--name", help="With --version, the pin's name (default: its version).")
def init(
    project: Project, version: str | None, name: str | None, patches: Path | None = None
) -> None:
    """Start a series of your own: a copy of a shipped one, or an empty one."""
    from vllm_series.new_pin import init, show

    if name and not version:
        raise UsageError(f"{hints.option('name')} needs {hints.option('version')}")
    show.new_pin(init.empty(project, version, patches, name) if version else init.copy(project))
