"""The `clean` command."""

from vllm_series.cli.options import command, force_option, switch
from vllm_series.pins.project import Project
from vllm_series.system import console


@command("clean")
@force_option
@switch("--cache", "Also remove from the cache what no pin here uses.")
def clean_work(project: Project, force: bool, cache: bool) -> None:
    """Remove what can be made again. Your own work is never removed."""
    from vllm_series.series import clean

    clean.show(project, clean.remove(project, force=force))
    if cache:
        from vllm_series.build import prune

        removed = console.count(len(prune.prune(project)), "folder")
        console.out(f"Removed {removed} that no pin here uses from the cache")
