"""The `fetch` command."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from vllm_series.cli.options import (
    backend_option,
    command,
)
from vllm_series.pins.project import Project
from vllm_series.system import console

if TYPE_CHECKING:
    from vllm_series.build.runtime import BackendChoice


@command("fetch")
@backend_option
@click.option("--model", help="A further model to download, by its Hub id.")
def fetch(project: Project, backend: BackendChoice, model: str | None) -> None:
    """Get all that a later check needs, for a host with no network."""
    from vllm_series.checks import fetch

    folder = fetch.fill(project, backend, model)
    console.out(f"{folder} has all that a check needs. Copy it whole, with `cp -a` or tar.")
