"""The `run` command."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import click

from vllm_series.cli.options import (
    backend_option,
    command,
)
from vllm_series.pins.project import Project

if TYPE_CHECKING:
    from vllm_series.build.runtime import BackendChoice


@command("run", context_settings={"allow_interspersed_args": False})
@backend_option
@click.option("--base", is_flag=True, help="Use the unpatched release.")
@click.argument("cmd", nargs=-1, required=True)
def run_command(project: Project, backend: BackendChoice, base: bool, cmd: tuple[str, ...]) -> None:
    """Run any command in the built environment, as in `run -- python -c ...`."""
    from vllm_series.build import backends
    from vllm_series.serving import foreground

    foreground.execute(backends.build_checkout(project, backend, unpatched=base), cmd, os.environ)
