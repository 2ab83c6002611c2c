"""The `pr` command."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from vllm_series.cli.options import (
    backend_option,
    command,
    switch,
)
from vllm_series.pins.project import Project
from vllm_series.system.errors import UsageError

if TYPE_CHECKING:
    from vllm_series.build.runtime import BackendChoice


@command("pr")
@click.option("--patch", required=True, help="A number, or several with commas.")
@click.option("--upstream", help="Your clone of vLLM, or CLONE@REF, to make the branch in.")
@switch("--signoff", "Add Signed-off-by, from your own git identity.")
@backend_option
def pull_request(
    project: Project, patch: str, upstream: str | None, signoff: bool, backend: BackendChoice
) -> None:
    """Prepare a branch and a description for a person to send upstream."""
    from vllm_series.pins import target
    from vllm_series.pr import prepare, show

    clone, ref = None, "HEAD"
    if upstream:
        if not (found := target.split_clone(upstream)):
            raise UsageError(f"{upstream} is not a folder, nor CLONE@REF with one")
        clone, ref = found
    show.pull_request(
        prepare.make(project, patch, clone, signoff=signoff, backend=backend, ref=ref)
    )
