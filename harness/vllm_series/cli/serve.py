"""The `serve` command."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from vllm_series.cli.options import (
    backend_option,
    command,
)
from vllm_series.pins.project import Project

if TYPE_CHECKING:
    from vllm_series.build.runtime import BackendChoice


@command("serve")
@backend_option
@click.option("--model", help="A Hub id or a folder (default: the pin's test model).")
@click.option("--args", default="", help="More arguments for `vllm serve`, quoted as in a shell.")
def serve(project: Project, backend: BackendChoice, model: str | None, args: str) -> None:
    """Run the patched `vllm serve`, on loopback unless its arguments name a host."""
    from vllm_series.build import backends
    from vllm_series.serving import foreground

    words = foreground.split(args)
    foreground.serve(backends.build_checkout(project, backend), model or project.model, words)
