"""The `status` command."""

from vllm_series.cli.options import command
from vllm_series.pins.project import Project
from vllm_series.system import console


@command("status")
def show_status(project: Project) -> None:
    """List each patch with its upstream status, and any work that is not exported."""
    from vllm_series.rebase import progress
    from vllm_series.series import followers, status

    status.show(status.read(project))
    for line in followers.describe_behind(project.pin):
        console.out(f"{line}.")
    for rebase in progress.under_way(project):
        console.out(progress.describe(rebase))
