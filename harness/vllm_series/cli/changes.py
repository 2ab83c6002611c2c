"""The `changes` command."""

from typing import Any

import click

from vllm_series.cli.options import (
    accuracy_options,
    backend_option,
    command,
    json_option,
    perf_option,
    switch,
)
from vllm_series.pins.project import Project
from vllm_series.system import console


@command("changes")
@click.option("--to", required=True, help="A pin, `latest`, a version, an sdist, or CLONE@REF.")
@switch("--quick", "Only read the source; build nothing and start no server.")
@switch("--bisect", "Find the first release, or commit of a clone, that has each difference.")
@perf_option
@json_option
@backend_option
@accuracy_options
def list_changes(project: Project, to: str, json: bool, **options: Any) -> None:
    """Say what an upgrade to another release changes for a server and its clients."""
    import msgspec

    from vllm_series.changes import command as changes
    from vllm_series.changes import show
    from vllm_series.checks.options import Options

    found = changes.run(project, to, Options(**options))
    page = show.save(found, changes.folder_of(project))
    if json:
        console.json_object(msgspec.json.decode(page.with_suffix(".json").read_bytes()))
    else:
        show.on_terminal(found, page)
    show.require_none(found)
