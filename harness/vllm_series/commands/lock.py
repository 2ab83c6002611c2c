"""The `lock` command."""

from pathlib import Path

from vllm_series.checkout import apply
from vllm_series.pins.project import Project
from vllm_series.runtime import locks


def run(project: Project) -> list[Path]:
    """Resolve the pin's environments against the checkout, and return the new lock files."""
    project.require_own_series()
    return locks.lock(project, apply.ensure(project).path)
