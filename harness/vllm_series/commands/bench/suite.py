"""The list of benchmarks. docs/performance.md has the method and the figures."""

from vllm_series.commands.bench import commands, serving
from vllm_series.commands.bench.measure import Comparison
from vllm_series.pins.project import Project
from vllm_series.system import console, files
from vllm_series.system.errors import UsageError

_BENCHMARKS = {
    "defaults": serving.defaults,
    "server": serving.requests,
    "apply": commands.applying,
    "build": commands.building,
    "scale": commands.scaling,
    "check": commands.checking,
}


def measure(project: Project, only: str | None) -> list[Comparison]:
    names = [name.strip() for name in only.split(",")] if only else list(_BENCHMARKS)
    if unknown := [name for name in names if name not in _BENCHMARKS]:
        raise UsageError(
            f"there is no benchmark {unknown[0]!r}", f"Some of: {', '.join(_BENCHMARKS)}."
        )
    found = []
    with project.locked():
        for name in names:
            with (
                console.progress(f"Measuring {name}"),
                files.scratch(project.work / "bench") as scratch,
            ):
                found += _BENCHMARKS[name](project, scratch)
    return found
