"""The `test-gpu` command. With a CPU backend it is a rehearsal.

A rehearsal runs each further engine over the pin's test executor, which computes on the CPU.
No threshold that was measured on a CPU applies to it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from vllm_series.checks import preflight
from vllm_series.checks.accuracy.plan import Plan
from vllm_series.checks.steps import gpu_tests, static, unit_tests
from vllm_series.checks.steps.step import Result, StepSpec
from vllm_series.commands import check
from vllm_series.commands.check import Listing
from vllm_series.commands.check_options import Options
from vllm_series.pins.project import Project
from vllm_series.report.results import Report, Status
from vllm_series.runtime import backends, installed
from vllm_series.runtime.runtime import InstalledPython

_NOT_REHEARSED = Result(Status.SKIPPED, "needs a GPU, and the pin has no way to rehearse it")


def _preflight(project: Project, options: Options) -> Mapping[str, str]:
    """Refuse a machine that cannot do the run. Return why some of upstream's tests cannot run."""
    if isinstance(options.backend, InstalledPython):
        return preflight.examine_installed(project.pin, installed.device(options.backend.path))
    usual = project.defaults.gpu
    downloads = {}
    if not options.config and options.model in (None, usual.model):
        downloads[usual.model] = usual.download_gib
    assert options.backend
    return preflight.examine(project.pin, options.backend, downloads)


def _plans(listing: Listing, *, rehearsal: bool) -> list[Plan]:
    """The gate runs as it does in `check`, and then on the GPU's own task and model.

    A rehearsal leaves that second run out unless one is chosen, as it takes a CPU hours.
    """
    options = listing.options
    if rehearsal and not (options.model or options.task or options.config):
        return listing.plans()
    if not options.config:
        large = listing.project.defaults.gpu
        model = options.model or (None if rehearsal else large.model)
        options = replace(options, model=model, task=options.task or large.task)
    more = listing.plans(options)
    (usual,) = listing.plans(
        Options(alpha=options.alpha, power=options.power, margin=options.margin)
    )
    is_usual = more[0].model == usual.model and more[0].dataset.name == usual.dataset.name
    return more if is_usual and not options.config else [usual, *more]


def steps(
    listing: Listing, plans: Sequence[Plan], ruled_out: Mapping[str, str], *, rehearsal: bool
) -> list[StepSpec]:
    config = listing.project.pin.config
    found = [static.STEP, listing.upstream_tests(), unit_tests.STEP]
    if config.unit.gpu:
        found.append(gpu_tests.REHEARSED if rehearsal else gpu_tests.step(ruled_out))
    found += [listing.live(), *listing.api(plans), *listing.gates(plans)]
    for name, engine in config.live.all_engines.items():
        if rehearsal and not engine.rehearsal:
            found.append(StepSpec(f"{name} engine", lambda *_: _NOT_REHEARSED))
        else:
            suffix = f", {name} engine"
            found += [listing.live(engine, suffix), *listing.gates(plans, engine, suffix)]
    return found + listing.optional()


def run(project: Project, options: Options) -> Report:
    if not (options.backend or options.python):
        options = replace(options, backend=backends.first_named(project.pin, on_gpu=True) or "cuda")
    with check.begin(project, options) as listing:
        rehearsal = not backends.is_for_gpu(project.pin, listing.options.backend)
        ruled_out = _preflight(project, listing.options)
        plans = _plans(listing, rehearsal=rehearsal)
        return listing.run(
            steps(listing, plans, ruled_out, rehearsal=rehearsal), rehearsal=rehearsal
        )
