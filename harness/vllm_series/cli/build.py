"""The `build` command."""

from __future__ import annotations

from typing import TYPE_CHECKING

from vllm_series.cli.options import (
    backend_option,
    command,
)
from vllm_series.pins.project import Project
from vllm_series.system import console

if TYPE_CHECKING:
    from vllm_series.build.runtime import BackendChoice


@command("build")
@backend_option
def build(project: Project, backend: BackendChoice) -> None:
    """Install the environment and compile the kernels."""
    from vllm_series.build import backends

    built = backends.build_checkout(project, backend)
    console.out(f"vLLM {project.pin.name} is built for {built.backend}")
