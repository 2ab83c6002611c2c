"""Apply, build and prove a patch series for vLLM.

The Python API is the names in `__all__`; docs/python-api.md describes them. They are imported on
first use, so that the quick commands do not pay for the slow ones.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vllm_series.api import apply, check, serve
    from vllm_series.checks.options import Options
    from vllm_series.engine.report.results import Case, Report, Status, Step
    from vllm_series.pins.project import Project
    from vllm_series.serving.server import Server
    from vllm_series.system.errors import SeriesError, UsageError

__version__ = "0.5.0"
__all__ = [
    "Case",
    "Options",
    "Project",
    "Report",
    "SeriesError",
    "Server",
    "Status",
    "Step",
    "UsageError",
    "__version__",
    "apply",
    "check",
    "serve",
]

_DEFINED_IN = {
    **dict.fromkeys(("apply", "check", "serve"), "api"),
    **dict.fromkeys(("Case", "Report", "Status", "Step"), "engine.report.results"),
    **dict.fromkeys(("SeriesError", "UsageError"), "system.errors"),
    "Options": "checks.options",
    "Project": "pins.project",
    "Server": "serving.server",
}


def __getattr__(name: str) -> object:
    if name not in _DEFINED_IN:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_DEFINED_IN[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
