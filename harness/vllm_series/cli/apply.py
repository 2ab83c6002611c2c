"""The `apply` command."""

from vllm_series.cli.options import command, force_option
from vllm_series.pins.project import Project
from vllm_series.system import console


@command("apply")
@force_option
def apply_series(project: Project, force: bool) -> None:
    """Make the checkout: the release, with one commit for each patch."""
    from vllm_series.series.checkout import apply

    checkout = apply.apply(project, force=force)
    patches = console.count(len(checkout.commits()), "patch")
    console.out(f"{checkout.path} is vLLM {project.pin.config.version} with {patches}")
