"""The `export` command."""

from vllm_series.cli.options import command, force_option
from vllm_series.pins.project import Project
from vllm_series.system import console


@command("export")
@force_option
def export_series(project: Project, force: bool) -> None:
    """Write the checkout's commits back to the patch files."""
    from vllm_series.series import export

    patches = export.export(project, force=force)
    console.out(f"{project.pin.folder} has {console.count(len(patches), 'patch')}")
