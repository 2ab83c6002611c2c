"""The `clean` command."""

from vllm_series.cli.options import command, force_option
from vllm_series.pins.project import Project


@command("clean")
@force_option
def clean_work(project: Project, force: bool) -> None:
    """Remove what can be made again. Your own work is never removed."""
    from vllm_series.series import clean

    clean.show(project, clean.remove(project, force=force))
