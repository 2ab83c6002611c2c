"""The `import` command."""

from pathlib import Path

import click

from vllm_series.cli.options import FOLDER, PATH, command, switch
from vllm_series.pins.project import Project
from vllm_series.system import console, hints
from vllm_series.system.errors import UsageError


@command("import")
@click.option(
    "--files", "path", type=PATH, help="A patch file, a folder of them, or a quilt series."
)
@switch("--fuzz", "With --files, let up to two lines of context differ at each end of a hunk.")
@click.option("--from", "fork", type=FOLDER, help="A clone of a fork.")
@click.option("--range", "revisions", help="The fork's commits, as OLD..NEW.")
@click.option("--drop", default="", help="Paths to leave out, with commas between.")
@switch("--backport", "Mark each patch as a backport from upstream, for `rebase` to drop later.")
def import_commits(
    project: Project,
    fork: Path | None,
    revisions: str | None,
    drop: str,
    path: Path | None,
    fuzz: bool,
    backport: bool,
) -> None:
    """Add patch files, or commits from a fork, to the checkout."""
    from vllm_series.importing import from_files, from_fork

    if path and not (fork or revisions):
        found = from_files.run(project, path, fuzz=fuzz, drop=drop, backport=backport)
        from_files.show(found)
        count = found.commits
    elif fork and revisions and not (path or fuzz):
        count = from_fork.import_range(project, fork, revisions, drop, backport=backport)
    else:
        files, fuzzy, clone, commits = map(hints.option, ("files", "fuzz", "from", "range"))
        raise UsageError(f"give either {files}, with {fuzzy} if need be, or {clone} and {commits}")
    added = console.count(count, "commit")
    console.out(f"Added {added}. Run {hints.command('export')} to write them as patch files.")
