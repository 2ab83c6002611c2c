"""Turning the gate's options into plans, with a copy of each file that they name."""

import os
from pathlib import Path
from typing import Any

from vllm_series.build import installed
from vllm_series.build.runtime import InstalledPython
from vllm_series.checks.accuracy import plan, tasks
from vllm_series.checks.accuracy.plan import Plan
from vllm_series.checks.options import Options
from vllm_series.engine.inputs import Inputs
from vllm_series.pins.project import Project
from vllm_series.serving import foreground
from vllm_series.system import hints
from vllm_series.system.errors import SeriesError, UsageError


def _require_compatible(options: Options) -> None:
    if options.include_path and not (options.task or options.config):
        folder, task, config = map(hints.option, ("include_path", "task", "config"))
        raise UsageError(f"{folder} needs {task} or {config}, to say which of its tasks to run")
    for name in ("model", "task", "limit"):
        if options.config and getattr(options, name) is not None:
            raise UsageError(
                f"{hints.option(name)} does not go with {hints.option('config')}",
                "The file names the model, the tasks and the limit that its thresholds are for.",
            )


def _own_tasks(options: Options, inputs: Inputs) -> Path | None:
    if not options.include_path:
        return None
    folder = Path(options.include_path).resolve()
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder")
    if any(b"../" in path.read_bytes() for path in folder.rglob("*.yaml")):
        inputs.unhashable.append(f"what {folder} takes from the folders above it")
        return folder
    return inputs.copy(folder)


def _data(options: Options, inputs: Inputs) -> Path | None:
    """Our own tasks read their data at once. lm_eval reads it for each server, from a copy."""
    if not options.data:
        return None
    folder = Path(options.data).resolve()
    is_ours = (options.task or "recall") in tasks.TASKS
    return inputs.copy(folder) if options.config or options.include_path or not is_ours else folder


def _refuse_keys_for_rocm(chosen: Plan, options: Options) -> None:
    file = chosen.file
    if not (file and file.for_rocm and isinstance(options.backend, InstalledPython)):
        return
    if "rocm" in installed.describe(options.backend.path).packages.get("torch", ""):
        raise SeriesError(f"{file.path} has {file.for_rocm[0]}, which the gate cannot honour")


def make(project: Project, options: Options, inputs: Inputs) -> list[Plan]:
    """Return a plan for each run of the gate. There are several only if `config` is a list."""
    _require_compatible(options)
    given: dict[str, Any] = {
        "model": options.model and os.fspath(options.model),
        "task": options.task,
        "limit": options.limit,
        "prompts": options.prompts and Path(options.prompts),
        "args": inputs.arguments(foreground.words(options.args or ())),
        "alpha": options.alpha,
        "power": options.power,
        "margin": options.margin,
    }
    given = {name: value for name, value in given.items() if value is not None}
    data = _data(options, inputs)
    own_tasks = _own_tasks(options, inputs)
    if options.config:
        usual = plan.plan(project, **given)
        plans = plan.from_config(project.pin, usual, Path(options.config), data, own_tasks)
    else:
        plans = [plan.plan(project, data=data, include_path=own_tasks, **given)]
    for chosen in plans:
        _refuse_keys_for_rocm(chosen, options)
    if any(prompt.names_media for prompt in plans[0].prompts):
        inputs.unhashable.append("the media that the prompts name")
    return plans
