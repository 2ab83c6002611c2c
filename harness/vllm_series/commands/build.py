"""The `build` command."""

from vllm_series.checkout import apply
from vllm_series.pins.project import Project
from vllm_series.runtime import backends
from vllm_series.runtime.runtime import BackendChoice, Runtime


def run(project: Project, backend: BackendChoice, *, unpatched: bool = False) -> Runtime:
    """Make the checkout, or the unpatched release, ready to run."""
    checkout = apply.ensure(project)
    tree = apply.unpatched(checkout) if unpatched else checkout.git
    return backends.build(project.pin, tree, backend)
