"""The `export` command."""

from pathlib import Path

import click

from vllm_series.cli.options import command, force_option
from vllm_series.pins.pin import Pin
from vllm_series.pins.project import Project
from vllm_series.system import console, hints
from vllm_series.system.errors import UsageError


@command("export")
@force_option
@click.option("--follow", help="Store only what differs from this other pin, from now on.")
@click.option(
    "--to",
    type=click.Path(resolve_path=True, path_type=Path),
    help="Only write a whole copy of the pin, with every patch file, into this new folder.",
)
def export_series(project: Project, force: bool, follow: str | None, to: Path | None) -> None:
    """Write the checkout's commits back to the patch files."""
    from vllm_series.checks.static import carried
    from vllm_series.series import export, followers

    if to and follow:
        raise UsageError(f"{hints.option('to')} does not go with {hints.option('follow')}")
    if to:
        followers.copy_whole(project.pin, to)
        console.out(f"{to} is a whole copy of {project.pin.name}, as it was last exported")
        return
    with project.locked(), carried.followers_stay_sound(project):
        patches = export.export(project, force=force)
        if follow:
            followers.follow(Pin.load(project.pin.folder), follow)
    console.out(f"{project.pin.folder} has {console.count(len(patches), 'patch')}")
