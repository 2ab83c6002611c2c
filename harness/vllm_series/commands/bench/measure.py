"""Timing two things side by side."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

import psutil

T = TypeVar("T")


@dataclass(frozen=True)
class Timing:
    """Paired samples, each in seconds. The ratio is ours over the reference."""

    what: str
    ours: Sequence[float]
    reference: Sequence[float]
    goal: str = ""
    # Whether the samples are amounts of memory in GiB instead.
    memory: bool = False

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


def memory_of(pid: int) -> int:
    """Return the memory of a process and its descendants, with each shared page counted once."""
    total = 0
    with suppress(psutil.Error):
        top = psutil.Process(pid)
        for member in (top, *top.children(recursive=True)):
            with suppress(psutil.Error):
                total += member.memory_full_info().pss
    return total


def timed(
    work: Callable[[], object], before: Callable[[], object] = lambda: None
) -> Callable[[], float]:
    def sample() -> float:
        before()
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return sample


def in_turns(
    samplers: Sequence[Callable[[], T]], rounds: int, *, warm_up: bool = True
) -> list[list[T]]:
    """After one warm-up each, take turns, in an order that rotates so that drift hits all alike."""
    for sampler in samplers if warm_up else ():
        sampler()
    samples: list[list[T]] = [[] for _ in samplers]
    for turn in range(rounds):
        for offset in range(len(samplers)):
            index = (turn + offset) % len(samplers)
            samples[index].append(samplers[index]())
    return samples
