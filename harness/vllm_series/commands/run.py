"""The `run` command."""

import os
from collections.abc import Sequence
from typing import NoReturn

from vllm_series.commands import build
from vllm_series.pins.project import Project
from vllm_series.runtime import foreground
from vllm_series.runtime.runtime import BackendChoice


def execute(
    project: Project, command: Sequence[str], backend: BackendChoice, *, unpatched: bool
) -> NoReturn:
    """Replace this process with `command`, in the built environment."""
    foreground.execute(build.run(project, backend, unpatched=unpatched), command, os.environ)
