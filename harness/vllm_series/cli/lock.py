"""The `lock` command."""

from vllm_series.cli.options import command
from vllm_series.pins.project import Project
from vllm_series.system import console


@command("lock")
def lock(project: Project) -> None:
    """Resolve the pin's environments again and rewrite its lock files."""
    from vllm_series.build import locks

    console.out("\n".join(map(str, locks.lock(project))))
