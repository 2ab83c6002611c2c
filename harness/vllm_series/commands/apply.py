"""The `apply` command. checkout/apply.py has the parts, which other commands need too."""

from vllm_series.checkout.apply import applied, switch, sync
from vllm_series.checkout.state import Checkout
from vllm_series.pins.project import Project
from vllm_series.system import console, hints
from vllm_series.system.errors import SeriesError


def apply(project: Project, *, force: bool = False) -> Checkout:
    """Make the checkout exactly the pin's series, or say what is in the way."""
    with project.locked():
        checkout = Checkout(project)
        work = sync(checkout)
        if work and not force:
            raise SeriesError(
                f"{checkout.path} holds work of yours and was left alone:{console.bullets(work)}",
                f"To keep it, commit it and run {hints.command('export')}. Or run "
                f"{hints.command('apply', force=True)}, which saves it under a backup ref and "
                "starts afresh.",
            )
        if work:
            target = applied(checkout.git, project)
            switch(checkout, target, target.tip, force=True)
        return checkout
