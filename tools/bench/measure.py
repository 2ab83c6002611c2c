"""Timing two things side by side."""

import math
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import scipy

from vllm_series.system import files, memory, process


@dataclass(frozen=True)
class Timing:
    """Paired samples, each in seconds. The ratio is what is measured over the reference."""

    what: str
    measured: Sequence[float]
    reference: Sequence[float]
    # Whether the samples are amounts of memory in GiB instead.
    memory: bool = False
    # What else was found, which is printed below the table.
    note: str = ""

    @property
    def ratios(self) -> list[float]:
        return [a / b for a, b in zip(self.measured, self.reference, strict=True)]

    @property
    def spread(self) -> tuple[float, float]:
        """The 95% interval of the median ratio. With too few rounds for one, the range."""
        low, high = scipy.stats.quantile_test(self.ratios).confidence_interval(0.95)
        return (min(self.ratios), max(self.ratios)) if math.isnan(low) else (low, high)

    def row(self) -> Sequence[str]:
        show = "{:.2g} GiB".format if self.memory else _time
        measured, reference, ratio = map(
            statistics.median, (self.measured, self.reference, self.ratios)
        )
        spread = "{:.3g} to {:.3g}".format(*self.spread) if len(self.measured) > 1 else "one round"
        return self.what, show(measured), show(reference), f"{ratio:.3g}", spread


def _time(seconds: float) -> str:
    if seconds >= 0.1:
        return f"{seconds:.3g} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-4 else f"{seconds * 1e6:.3g} µs"


def timed(
    work: Callable[[], object], before: Callable[[], object] = lambda: None
) -> Callable[[], float]:
    def sample() -> float:
        before()
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return sample


@dataclass(frozen=True)
class Cost:
    seconds: float
    # The most memory that the command and its children held together.
    gib: float


def cost(
    command: process.Command, log: Path, *, every: float, env: Mapping[str, str] | None = None
) -> Cost:
    """Run a command, and read its memory `every` so many seconds."""
    started = time.perf_counter()
    peak = 0
    with process.spawn(command, log, env=env) as child:
        while child.poll() is None:
            peak = max(peak, memory.proportional(child.pid))
            with suppress(subprocess.TimeoutExpired):
                child.wait(every)
        seconds = time.perf_counter() - started
    if child.returncode:
        raise process.CommandError(command, child.returncode, process.read_log(log))
    return Cost(seconds, peak / files.GIB)
