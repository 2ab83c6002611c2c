"""The `pr` command."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from vllm_series.cli.options import (
    FOLDER,
    backend_option,
    command,
    switch,
)
from vllm_series.pins.project import Project

if TYPE_CHECKING:
    from vllm_series.build.runtime import BackendChoice


@command("pr")
@click.option("--patch", required=True, help="A number, or several with commas.")
@click.option("--upstream", type=FOLDER, help="Your clone of vLLM, to make the branch in.")
@switch("--signoff", "Add Signed-off-by, from your own git identity.")
@backend_option
def pull_request(
    project: Project, patch: str, upstream: Path | None, signoff: bool, backend: BackendChoice
) -> None:
    """Prepare a branch and a description for a person to send upstream."""
    from vllm_series.pr import prepare, show

    show.pull_request(prepare.make(project, patch, upstream, signoff=signoff, backend=backend))
