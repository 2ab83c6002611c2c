"""Timing two things side by side."""

import itertools
import math
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from vllm_series.system import files, memory, process


@dataclass(frozen=True)
class Timing:
    """Paired samples, each in seconds. The ratio is ours over the reference."""

    what: str
    ours: Sequence[float]
    reference: Sequence[float]
    goal: str = ""
    # Whether the samples are amounts of memory in GiB instead.
    memory: bool = False
    # What else was found, which is printed below the table.
    note: str = ""

    @property
    def ratios(self) -> list[float]:
        return [a / b for a, b in zip(self.ours, self.reference, strict=True)]

    @property
    def spread(self) -> tuple[float, float]:
        """The 95% interval of the median ratio, from the ratios' ranks.

        With fewer than nine rounds, that is simply the least and the greatest ratio.
        """
        ratios = sorted(self.ratios)
        count = len(ratios)
        below = itertools.accumulate(math.comb(count, rank) / 2**count for rank in range(count))
        cut = max(sum(share <= 0.025 for share in below) - 1, 0)
        return ratios[cut], ratios[-1 - cut]

    def row(self) -> Sequence[str]:
        show = "{:.2g} GiB".format if self.memory else _time
        ours, reference, ratio = map(statistics.median, (self.ours, self.reference, self.ratios))
        spread = "{:.3g} to {:.3g}".format(*self.spread) if len(self.ours) > 1 else "one round"
        return self.what, show(ours), show(reference), f"{ratio:.3g}", spread, self.goal


def _time(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.1 else (1e3, "ms") if seconds >= 1e-4 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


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
