"""The `wheel` command."""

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


@command("wheel")
@backend_option
def make_wheel(project: Project, backend: BackendChoice) -> None:
    """Write an installable wheel of the patched vLLM to dist/."""
    from vllm_series.ship import wheel

    console.out("\n".join(map(str, wheel.make(project, backend))))
