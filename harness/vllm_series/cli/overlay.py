"""The `overlay` command."""

from vllm_series.cli.options import command
from vllm_series.pins.project import Project
from vllm_series.system import console


@command("overlay")
def make_overlay(project: Project) -> None:
    """Write one small file to dist/ that patches an installed vLLM, and a Dockerfile for it."""
    from vllm_series.ship import overlay

    console.out("\n".join(map(str, overlay.make(project))))
