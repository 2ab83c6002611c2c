"""The commands with which a series is started and changed."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from vllm_series.cli import show
from vllm_series.cli.options import (
    FOLDER,
    PATH,
    Heading,
    backend_option,
    force_option,
    json_option,
    switch,
)
from vllm_series.pins.project import Project
from vllm_series.system import console, hints
from vllm_series.system.errors import UsageError

if TYPE_CHECKING:
    from vllm_series.runtime.runtime import BackendChoice

HEADING = Heading("Start and change a series")


@HEADING.command("init")
@click.option("--version", help="Start an empty series on this release, sdist or clone instead.")
def init(project: Project, version: str | None, patches: Path | None = None) -> None:
    """Start a series of your own: a copy of a shipped one, or an empty one."""
    from vllm_series.commands import init

    show.new_pin(init.empty(project, version, patches) if version else init.copy(project))


@HEADING.command("apply")
@force_option
def apply_series(project: Project, force: bool) -> None:
    """Make the checkout: the release, with one commit for each patch."""
    from vllm_series.commands import apply

    checkout = apply.apply(project, force=force)
    patches = console.count(len(checkout.commits()), "patch")
    console.out(f"{checkout.path} is vLLM {project.pin.config.version} with {patches}")


@HEADING.command("status")
def show_status(project: Project) -> None:
    """List each patch with its upstream status, and any work that is not exported."""
    from vllm_series.commands import status

    show.status(status.read(project))


@HEADING.command("export")
@force_option
def export_series(project: Project, force: bool) -> None:
    """Write the checkout's commits back to the patch files."""
    from vllm_series.commands import export

    patches = export.export(project, force=force)
    console.out(f"{project.pin.folder} has {console.count(len(patches), 'patch')}")


@HEADING.command("import")
@click.option(
    "--files", "path", type=PATH, help="A patch file, a folder of them, or a quilt series."
)
@switch("--fuzz", "With --files, let up to two lines of context differ at each end of a hunk.")
@click.option("--from", "fork", type=FOLDER, help="A clone of a fork.")
@click.option("--range", "revisions", help="The fork's commits, as OLD..NEW.")
@click.option("--drop", default="", help="Paths to leave out, with commas between.")
def import_commits(
    project: Project,
    fork: Path | None,
    revisions: str | None,
    drop: str,
    path: Path | None = None,
    fuzz: bool = False,
) -> None:
    """Add patch files, or commits from a fork, to the checkout."""
    from vllm_series.commands import import_files, importer

    if path and not (fork or revisions):
        found = import_files.run(project, path, fuzz=fuzz, drop=drop)
        show.imported(found)
        count = found.commits
    elif fork and revisions and not (path or fuzz):
        count = importer.import_range(project, fork, revisions, drop)
    else:
        files, fuzzy, clone, commits = map(hints.option, ("files", "fuzz", "from", "range"))
        raise UsageError(f"give either {files}, with {fuzzy} if need be, or {clone} and {commits}")
    added = console.count(count, "commit")
    console.out(f"Added {added}. Run {hints.command('export')} to write them as patch files.")


@HEADING.command("rebase")
@click.option("--to", required=True, help="`latest`, a version, an sdist or a clone.")
@click.option("--name", help="The new pin's name (default: its version).")
@switch("--behaviour", "Run each patch's live cases on the new release, unpatched.")
@switch("--abort", "Give up a rebase that stopped at a conflict; its work is saved first.")
@switch("--merge", "Also resolve the conflicts that can be resolved safely.")
@switch("--dry-run", "Only give each patch's verdict; leave nothing behind.")
@json_option
@backend_option
def rebase_series(
    project: Project,
    to: str,
    name: str | None,
    behaviour: bool,
    abort: bool,
    backend: BackendChoice,
    dry_run: bool = False,
    json: bool = False,
    merge: bool = False,
) -> None:
    """Carry the series to another release, as a new pin."""
    from vllm_series.cli import show_rebase
    from vllm_series.commands.rebase import command as rebase

    if (dry_run and (abort or behaviour)) or (abort and json):
        first = "dry_run" if dry_run else "json"
        second = "abort" if abort else "behaviour"
        raise UsageError(f"{hints.option(first)} does not go with {hints.option(second)}")
    if abort:
        show.given_up(rebase.give_up(project, to, name))
    elif dry_run:
        show_rebase.rebased(rebase.preview(project, to, merge=merge), as_json=json)
    else:
        found = rebase.carry(project, to, name, behaviour=behaviour, backend=backend, merge=merge)
        show_rebase.rebased(found, as_json=json)


@HEADING.command("pr")
@click.option("--patch", required=True, help="A number, or several with commas.")
@click.option("--upstream", type=FOLDER, help="Your clone of vLLM, to make the branch in.")
@switch("--signoff", "Add Signed-off-by, from your own git identity.")
@backend_option
def pull_request(
    project: Project, patch: str, upstream: Path | None, signoff: bool, backend: BackendChoice
) -> None:
    """Prepare a branch and a description for a person to send upstream."""
    from vllm_series.commands.pr import prepare

    show.pull_request(prepare.make(project, patch, upstream, signoff=signoff, backend=backend))
