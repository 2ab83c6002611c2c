"""What a run of `check`, `eval` or `test-gpu` is to do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from vllm_series.checks import preflight
from vllm_series.checks.accuracy import plan as planning
from vllm_series.checks.accuracy.plan import Plan
from vllm_series.pins.pin import Cuda
from vllm_series.pins.project import Project
from vllm_series.runtime import backends, installed


@dataclass(frozen=True)
class Options:
    backend: str | None
    accuracy: Plan
    # Run the unit and live tests, and not only the gate.
    tests: bool = True
    # Run the live cases on the unpatched release too, for the report.
    compare: bool = True
    # Run the pin's GPU tests, and the live tests and the gate for each of its engines.
    gpu: bool = False
    # Reuse no saved result.
    fresh: bool = False
    # If the gate fails, find the first patch at which it does.
    bisect: bool = False
    # Also run the pin's slow live cases.
    thorough: bool = False
    # Further runs of the gate, on other tasks or models.
    more_accuracy: Sequence[Plan] = ()
    # What the preflight of `test-gpu` found.
    findings: preflight.Findings | None = None


def plan(project: Project, **choices: Any) -> Plan:
    """Check the gate's options. One that is None gets its default."""
    return planning.plan(project, **{k: value for k, value in choices.items() if value is not None})


def gpu_options(project: Project, backend: str | None, **choices: Any) -> Options:
    """Run the preflight of `test-gpu`, and return its options.

    The gate runs as it does in `check`, and then on the GPU's own task and model. A rehearsal
    leaves that second run out unless a task or a model is chosen, as it takes a CPU hours.
    """
    backend = backend or backends.first_named(project.pin, on_gpu=True) or "cuda"
    wanted = project.defaults.gpu
    chosen = {key: value for key, value in choices.items() if value is not None}
    large = {"model": wanted.model, "task": wanted.task} | chosen
    downloads = {wanted.model: wanted.download_gib} if large["model"] == wanted.model else {}
    if python := installed.python_of(backend):
        installed.require_version(project.pin, python)
        real = installed.device(python) != "cpu"
        findings = preflight.examine_installed(project.pin, installed.device(python))
    else:
        real = isinstance(project.pin.backend(backend), Cuda)
        findings = preflight.examine(project.pin, backend, downloads)
    if not real and not {"model", "task"} & chosen.keys():
        return Options(backend, plan(project, **chosen), gpu=True, findings=findings)
    second = plan(project, **(large if real else {"task": wanted.task} | chosen))
    design = {key: chosen.get(key) for key in ("alpha", "power", "margin")}
    usual = plan(project, **design)
    if (second.model, second.dataset.task) == (usual.model, usual.dataset.task):
        return Options(backend, second, gpu=True, findings=findings)
    return Options(backend, usual, gpu=True, more_accuracy=[second], findings=findings)
