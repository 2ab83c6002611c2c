"""The commands with which a series is started and changed."""

from pathlib import Path

import click

from vllm_series.cli import show
from vllm_series.cli.options import FOLDER, Job, backend_option, force_option, switch
from vllm_series.pins.project import Project
from vllm_series.system import console, hints

JOB = Job("Start and change a series")


@JOB.command("init")
@click.option("--version", help="Start an empty series on this release instead.")
def init(project: Project, version: str | None) -> None:
    """Start a series of your own: a copy of a shipped one, or an empty one."""
    from vllm_series.commands import new_pin

    folder = new_pin.empty(project, version) if version else new_pin.copy(project)
    console.out(f"Made {folder}. Next, run {hints.command('apply', pin=folder.name)}.")


@JOB.command("apply")
@force_option
def apply_series(project: Project, force: bool) -> None:
    """Make the checkout: the release, with one commit for each patch."""
    from vllm_series.checkout import apply

    checkout = apply.apply(project, force=force)
    patches = console.count(len(checkout.commits()), "patch")
    console.out(f"{checkout.path} is vLLM {project.pin.config.version} with {patches}")


@JOB.command("status")
def show_status(project: Project) -> None:
    """List each patch with its upstream status, and any work that is not exported."""
    from vllm_series.commands import status

    show.status(status.read(project))


@JOB.command("export")
@force_option
def export_series(project: Project, force: bool) -> None:
    """Write the checkout's commits back to the patch files."""
    from vllm_series.checkout import export

    patches = export.export(project, force=force)
    console.out(f"{project.pin.folder} has {console.count(len(patches), 'patch')}")


@JOB.command("import")
@click.option("--from", "fork", type=FOLDER, required=True, help="A clone of the fork.")
@click.option("--range", "revisions", required=True, help="Its commits, as OLD..NEW.")
@click.option("--drop", default="", help="Paths to leave out, with commas between.")
def import_commits(project: Project, fork: Path, revisions: str, drop: str) -> None:
    """Add commits from a fork to the checkout."""
    from vllm_series.commands import importer

    added = console.count(importer.import_range(project, fork, revisions, drop), "commit")
    console.out(f"Added {added}. Run {hints.command('export')} to write them as patch files.")


@JOB.command("rebase")
@click.option("--to", required=True, help="A version on the package index, an sdist or a clone.")
@click.option("--name", help="The new pin's name (default: its version).")
@switch("--behaviour", "Run each patch's live cases on the new release, unpatched.")
@switch("--abort", "Give up a rebase that stopped at a conflict; its work is saved first.")
@backend_option
def rebase_series(
    project: Project, to: str, name: str | None, behaviour: bool, abort: bool, backend: str | None
) -> None:
    """Carry the series to another release, as a new pin."""
    from vllm_series.commands.rebase import command as rebase

    if abort:
        show.given_up(rebase.give_up(project, to, name))
    else:
        show.rebased(rebase.carry(project, to, name, behaviour=behaviour, backend=backend))


@JOB.command("pr")
@click.option("--patch", required=True, help="A number, or several with commas.")
@click.option("--upstream", type=FOLDER, help="Your clone of vLLM, to make the branch in.")
@switch("--signoff", "Add Signed-off-by, from your own git identity.")
@backend_option
def pull_request(
    project: Project, patch: str, upstream: Path | None, signoff: bool, backend: str | None
) -> None:
    """Prepare a branch and a description for a person to send upstream."""
    from vllm_series.commands.pr import prepare

    show.pull_request(prepare.make(project, patch, upstream, signoff=signoff, backend=backend))
