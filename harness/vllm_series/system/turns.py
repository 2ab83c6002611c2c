"""Sampling several things on a machine whose speed drifts."""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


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
