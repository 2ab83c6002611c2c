"""What a run of `check`, `eval` or `test-gpu` is to do."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from vllm_series.checks import preflight
from vllm_series.checks.accuracy import plan as planning
from vllm_series.checks.accuracy.plan import Plan
from vllm_series.pins.pin import Cuda
from vllm_series.pins.project import Project
from vllm_series.runtime import backends, installed
from vllm_series.system import hints
from vllm_series.system.errors import SeriesError, UsageError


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


def plans(project: Project, backend: str | None = None, **choices: Any) -> list[Plan]:
    """Check the gate's options, and return a plan for each of its runs.

    An option that is None gets its default. There are several runs only if `config` is a list.
    """
    chosen = {key: value for key, value in choices.items() if value is not None}
    if "include_path" in chosen and not {"task", "config"} & chosen.keys():
        folder, task, config = map(hints.option, ("include_path", "task", "config"))
        raise UsageError(f"{folder} needs {task} or {config}, to say which of its tasks to run")
    if "config" not in chosen:
        return [planning.plan(project, **chosen)]
    if taken := [key for key in ("model", "task", "limit") if key in chosen]:
        raise UsageError(
            f"{hints.option(taken[0])} does not go with {hints.option('config')}",
            "The file names the model, the tasks and the limit that its thresholds are for.",
        )
    config, data, folder = (chosen.pop(key, None) for key in ("config", "data", "include_path"))
    found = planning.from_config(
        project.pin, planning.plan(project, **chosen), config, data, folder
    )
    _refuse_keys_for_rocm(found, backend)
    return found


def _refuse_keys_for_rocm(found: Sequence[Plan], backend: str | None) -> None:
    python = installed.python_of(backend)
    if not (python and "rocm" in installed.describe(python).packages.get("torch", "")):
        return
    for file in (chosen.file for chosen in found if chosen.file and chosen.file.for_rocm):
        raise SeriesError(f"{file.path} has {file.for_rocm[0]}, which the gate cannot honour")


def options(project: Project, backend: str | None, **choices: Any) -> Options:
    """Return the options of `check`, given those of its gate."""
    first, *more = plans(project, backend, **choices)
    return Options(backend, first, more_accuracy=more)


def gpu_options(project: Project, backend: str | None, **choices: Any) -> Options:
    """Run the preflight of `test-gpu`, and return its options.

    The gate runs as it does in `check`, and then on the GPU's own task and model. A rehearsal
    leaves that second run out unless one is chosen, as it takes a CPU hours.
    """
    backend = backend or backends.first_named(project.pin, on_gpu=True) or "cuda"
    wanted = project.defaults.gpu
    chosen = {key: value for key, value in choices.items() if value is not None}
    large = chosen if "config" in chosen else {"model": wanted.model, "task": wanted.task} | chosen
    downloads = {wanted.model: wanted.download_gib} if large.get("model") == wanted.model else {}
    if python := installed.python_of(backend):
        installed.require_version(project.pin, python)
        real = installed.device(python) != "cpu"
        findings = preflight.examine_installed(project.pin, installed.device(python))
    else:
        real = isinstance(project.pin.backend(backend), Cuda)
        findings = preflight.examine(project.pin, backend, downloads)
    if not real and not {"model", "task", "config"} & chosen.keys():
        return replace(options(project, backend, **chosen), gpu=True, findings=findings)
    if not real and "model" not in chosen:
        large.pop("model", None)
    more = plans(project, backend, **large)
    (usual,) = plans(project, **{key: chosen.get(key) for key in ("alpha", "power", "margin")})
    if not more[0].file and (more[0].model, more[0].dataset.name) == (
        usual.model,
        usual.dataset.name,
    ):
        return Options(backend, more[0], gpu=True, findings=findings)
    return Options(backend, usual, gpu=True, more_accuracy=more, findings=findings)
