"""The `test-gpu` command. With a CPU backend it is a rehearsal.

A rehearsal runs each further engine over the pin's test executor, which computes on the CPU.
No threshold that was measured on a CPU applies to it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from vllm_series.build import backends, installed
from vllm_series.build.runtime import InstalledPython
from vllm_series.checks.accuracy.plan import Plan
from vllm_series.checks.accuracy.step import GateRun
from vllm_series.checks.gpu import preflight
from vllm_series.checks.gpu import step as gpu_tests
from vllm_series.checks.options import Options
from vllm_series.checks.pipeline import DEFAULT_ENGINE, Pipeline, begin
from vllm_series.checks.static import step as static
from vllm_series.checks.unit import step as unit_tests
from vllm_series.engine.report.results import Report, Status, Step
from vllm_series.engine.step import StepSpec
from vllm_series.pins.project import Project


def _not_rehearsed(*_: object) -> Step:
    return Step(status=Status.SKIPPED, summary="needs a GPU, and the pin has no way to rehearse it")


def _compiled(pipeline: Pipeline, plan: Plan) -> StepSpec:
    """A card's gate is compiled. A rehearsal runs it so once more, if its build can compile."""
    name = "accuracy, compiled"
    backend = pipeline.project.pin.config.backends.get(str(pipeline.options.backend))
    if backend and backend.can_compile:
        return GateRun(plan, DEFAULT_ENGINE, rehearses_compiling=True).step(name)
    return StepSpec(name, lambda *_: Step.nothing_to_do("this CPU build cannot compile"))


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


def _plans(pipeline: Pipeline, *, rehearsal: bool) -> list[Plan]:
    """The gate runs as it does in `check`, and then on the GPU's own task and model.

    A rehearsal leaves that second run out unless one is chosen, as it takes a CPU hours.
    """
    options = pipeline.options
    if rehearsal and not (options.model or options.task or options.config):
        return pipeline.plans()
    if not options.config:
        large = pipeline.project.defaults.gpu
        model = options.model or (None if rehearsal else large.model)
        options = replace(options, model=model, task=options.task or large.task)
    more = pipeline.plans(options)
    (usual,) = pipeline.plans(
        Options(alpha=options.alpha, power=options.power, margin=options.margin)
    )
    is_usual = more[0].model == usual.model and more[0].dataset.name == usual.dataset.name
    return more if is_usual and not options.config else [usual, *more]


def steps(
    pipeline: Pipeline, plans: Sequence[Plan], ruled_out: Mapping[str, str], *, rehearsal: bool
) -> list[StepSpec]:
    config = pipeline.project.pin.config
    found = [static.STEP, pipeline.upstream_tests(), unit_tests.STEP]
    if config.unit.gpu:
        found.append(gpu_tests.REHEARSED if rehearsal else gpu_tests.step(ruled_out))
    found += [pipeline.live(), *pipeline.api(plans), *pipeline.gates(plans)]
    for name, engine in config.live.all_engines.items():
        if rehearsal and not engine.rehearsal:
            found.append(StepSpec(f"{name} engine", _not_rehearsed))
        else:
            suffix = f", {name} engine"
            found += [pipeline.live(engine, suffix), *pipeline.gates(plans, engine, suffix)]
    if rehearsal:
        found.append(_compiled(pipeline, plans[0]))
    return found + pipeline.optional()


def run(project: Project, options: Options) -> Report:
    if not (options.backend or options.python):
        options = replace(options, backend=backends.first_named(project.pin, on_gpu=True) or "cuda")
    with begin(project, options) as pipeline:
        rehearsal = not backends.is_for_gpu(project.pin, pipeline.options.backend)
        ruled_out = _preflight(project, pipeline.options)
        plans = _plans(pipeline, rehearsal=rehearsal)
        return pipeline.run(
            steps(pipeline, plans, ruled_out, rehearsal=rehearsal), rehearsal=rehearsal
        )
