"""Released names that the harness no longer needs. Each class stands for one released module."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from vllm_series.checkout import backup, scratch
from vllm_series.checkout.state import Checkout
from vllm_series.checks import preflight
from vllm_series.checks.inputs import Inputs
from vllm_series.checks.live import LiveTests
from vllm_series.pins.pin import Pin
from vllm_series.pins.project import Project, shipped_defaults
from vllm_series.report.results import Case, Status
from vllm_series.runtime.runtime import Runtime
from vllm_series.system.git import Git

_DEFAULTS = shipped_defaults()


class Apply:
    @staticmethod
    def scratch_tree(checkout: Checkout, name: str) -> Git:
        with scratch.tree(checkout.git, checkout.project.work / "trees" / name, keep=True) as tree:
            return tree


class Backup:
    @staticmethod
    def save(checkout: Checkout, *also: str) -> str:
        return backup.save_tree(checkout.git, *also)


class Live:
    @staticmethod
    def run(
        project: Project,
        runtime: Runtime,
        cases: Sequence[str],
        logs: Path,
        variables: Mapping[str, str] | None = None,
    ) -> list[Case]:
        with project.locked():
            tests = LiveTests(project, Inputs(project.work / "inputs"), cases)
            return tests.run(runtime.with_variables(variables), logs)

    @staticmethod
    def run_unpatched(
        project: Project,
        runtime: Runtime,
        cases: Sequence[str],
        logs: Path,
        variables: Mapping[str, str] | None = None,
    ) -> list[Case]:
        with project.locked():
            tests = LiveTests(project, Inputs(project.work / "inputs"), cases)
            store = tests.inputs.store()
            return tests.on_release(runtime.with_variables(variables), logs, store)[0]


class Models:
    SMALL = _DEFAULTS.model


class Preflight:
    UPSTREAM_ACCURACY = {"task": _DEFAULTS.gpu.task, "model": _DEFAULTS.gpu.model}

    @staticmethod
    def require_gpu(pin: Pin, backend_name: str) -> None:
        preflight.examine(pin, backend_name, {})


class Projects:
    DEFAULT_PIN = _DEFAULTS.pin


class Results:
    Outcome = Verdict = Status
