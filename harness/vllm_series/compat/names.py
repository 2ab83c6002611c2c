"""Released names that the harness no longer needs. Each class stands for one released module."""

from vllm_series.pins.project import shipped_defaults
from vllm_series.report.results import Status

_DEFAULTS = shipped_defaults()


class Models:
    SMALL = _DEFAULTS.model


class Preflight:
    UPSTREAM_ACCURACY = {"task": _DEFAULTS.gpu.task, "model": _DEFAULTS.gpu.model}


class Projects:
    DEFAULT_PIN = _DEFAULTS.pin


class Results:
    Outcome = Verdict = Status
