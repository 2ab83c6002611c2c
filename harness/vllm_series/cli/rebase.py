"""The `rebase` command."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from vllm_series.cli.options import (
    backend_option,
    command,
    json_option,
    switch,
)
from vllm_series.pins.project import Project
from vllm_series.system import console, hints
from vllm_series.system.errors import UsageError

if TYPE_CHECKING:
    from vllm_series.build.runtime import BackendChoice


@command("rebase")
@click.option("--to", required=True, help="`latest`, a version, an sdist, or CLONE@REF.")
@click.option("--name", help="The new pin's name (default: its version).")
@switch("--behaviour", "Run each patch's live cases on the new release, unpatched.")
@switch("--abort", "Give up a rebase that stopped at a conflict; its work is saved first.")
@switch("--merge", "Also resolve the conflicts that can be resolved safely.")
@switch("--lead", "Make the old pin follow the new one, storing only what differs.")
@switch("--update", "Move the pin --name in place, and keep a backup of it.")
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
    dry_run: bool,
    json: bool,
    merge: bool,
    lead: bool,
    update: bool,
) -> None:
    """Carry the series to another release, as a new pin."""
    from vllm_series.rebase import command as rebase
    from vllm_series.rebase import show

    if (dry_run and (abort or behaviour)) or (abort and json):
        first = "dry_run" if dry_run else "json"
        second = "abort" if abort else "behaviour"
        raise UsageError(f"{hints.option(first)} does not go with {hints.option(second)}")
    if lead and update:
        raise UsageError(f"{hints.option('lead')} does not go with {hints.option('update')}")
    if update:
        name = name or project.pin.name
    if abort:
        backup = rebase.give_up(project, to, name)
        console.out(f"Gave up the rebase. What it held is now in {backup}")
    elif dry_run:
        show.rebased(rebase.preview(project, to, merge=merge), as_json=json)
    else:
        found = rebase.carry(
            project, rebase.Request(to, name, behaviour, backend, merge, lead, update)
        )
        show.rebased(found, as_json=json)
