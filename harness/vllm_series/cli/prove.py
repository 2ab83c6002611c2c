"""The `prove` command."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from vllm_series.cli.options import (
    backend_option,
    command,
    fresh_option,
    switch,
)
from vllm_series.pins.project import Project

if TYPE_CHECKING:
    from vllm_series.build.runtime import BackendChoice


@command("prove")
@click.option("--patch", help="A number, or several with commas (default: all).")
@switch("--hunks", "Also show that each hunk of source is needed by a test.")
@backend_option
@fresh_option
def prove_series(
    project: Project, patch: str | None, backend: BackendChoice, fresh: bool, hunks: bool
) -> None:
    """Show that each patch's tests fail without it and pass with it."""
    from vllm_series.checks.prove import show, step

    found = step.prove(project, patch, backend, fresh=fresh, each_hunk=hunks)
    show.proofs(project, found.proofs, found.hunks)
