"""The list of benchmarks. docs/performance.md has the method and the figures."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from tools.bench import carrying, checking, commands, serving
from tools.bench.measure import Timing
from vllm_series.pins.project import Project
from vllm_series.system import console, files, process
from vllm_series.system.errors import UsageError

Benchmark = Callable[[Project, Path], list[Timing]]


def _benchmarks(project: Project, data: Path | None) -> dict[str, Benchmark]:
    scripts = {name: partial(serving.script, name) for name in project.pin.config.bench.scripts}
    return {
        "defaults": serving.defaults,
        **scripts,
        "server": serving.requests,
        "apply": commands.applying,
        "build": commands.building,
        "scale": commands.scaling,
        "sets": partial(carrying.carrying, data),
        "check": checking.checking,
    }


def measure(project: Project, only: str | None, data: Path | None = None) -> list[Timing]:
    known = _benchmarks(project, data)
    every = [name for name in known if data or name != "sets"]
    names = [name.strip() for name in only.split(",")] if only else every
    if unknown := [name for name in names if name not in known]:
        raise UsageError(
            f"there is no benchmark {unknown[0]!r}", f"Choose among: {', '.join(known)}."
        )
    found = []
    with project.locked():
        for name in names:
            with (
                console.progress(f"Measuring {name}"),
                files.scratch(project.work / "bench") as scratch,
            ):
                found += known[name](project, scratch)
    return found


def show(project: Project, found: list[Timing]) -> None:
    console.out(f"\nvLLM {project.pin.name} on {process.cores()} cores")
    console.out("Times and ratios are medians. See docs/performance.md for the spread.\n")
    header = ("Measured / reference", "Measured", "Reference", "Ratio", "Spread")
    console.table(header, [comparison.row() for comparison in found])
    for comparison in found:
        if comparison.note:
            console.out(comparison.note)
