"""Timing two things side by side."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Comparison:
    """Paired samples, each in seconds. The ratio is ours over the reference."""

    what: str
    ours: Sequence[float]
    reference: Sequence[float]
    goal: str = ""

    @property
    def ratios(self) -> list[float]:
        return [a / b for a, b in zip(self.ours, self.reference, strict=True)]

    def row(self) -> Sequence[str]:
        ours, reference, ratio = map(statistics.median, (self.ours, self.reference, self.ratios))
        spread = f"{min(self.ratios):.3g} to {max(self.ratios):.3g}"
        return self.what, _time(ours), _time(reference), f"{ratio:.3g}", spread, self.goal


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


def in_turns(samplers: Sequence[Callable[[], float]], rounds: int) -> list[list[float]]:
    """After one warm-up each, take turns, in an order that rotates so that drift hits all alike."""
    for sampler in samplers:
        sampler()
    samples: list[list[float]] = [[] for _ in samplers]
    for turn in range(rounds):
        for offset in range(len(samplers)):
            index = (turn + offset) % len(samplers)
            samples[index].append(samplers[index]())
    return samples
