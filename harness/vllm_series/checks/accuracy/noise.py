"""How much a release differs from itself.

Two runs can agree by luck, so that alone does not tell. The size of one step of rounding does, and
it can be read from a single run: in 16 bits, all distances between logits are multiples of it.
"""

import itertools
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from vllm_series.checks.accuracy import alignment, modes
from vllm_series.checks.accuracy.completions import CompletionRequest, Reply
from vllm_series.checks.accuracy.modes import Mode

# The least tolerance for a log probability. Rounding in float32 stays about 20 times below it.
FLOOR = 1e-3
# The tolerance is this many times the largest gap between two runs of the release,
_HEADROOM = 4
# and at least this many steps of rounding.
_STEPS = 12
# The step of bfloat16 from 16 to 32, where logits usually are. It stands in where none can be read.
USUAL_STEP = 0.125
# The steps that are looked for, from the coarsest that bfloat16 has to the finest of float16.
_GRIDS = [2.0**-power for power in range(9)]
# By chance, half of the multiples of a step are also multiples of twice that step.
_SHARE_ON_GRID = 0.7


def _rounding_step(requests: Sequence[CompletionRequest], replies: Sequence[Reply]) -> float:
    distances = [
        higher - lower
        for request, reply in zip(requests, replies, strict=True)
        if request.mode.keeps_scale and request.mode in modes.SAMPLER
        for token in reply.tokens
        for higher, lower in itertools.pairwise(token.ranked[1:])
        if higher - lower > FLOOR
    ]
    for step in _GRIDS:
        on_grid = sum(abs(d - round(d / step) * step) < FLOOR / 10 for d in distances)
        if on_grid > _SHARE_ON_GRID * len(distances):
            return step
    return 0


def _default_stretch(requests: Sequence[CompletionRequest], replies: Sequence[Reply]) -> float:
    """Return 1 / the server's default temperature if the log probabilities show it, or else 1."""
    first = {
        (request.prompt.source, request.mode): reply.tokens[0].ranked
        for request, reply in zip(requests, replies, strict=True)
        if reply.tokens
    }
    ratios = []
    for (source, mode), sampled in first.items():
        plain = first.get((source, modes.GREEDY), [])[: len(sampled)]
        if mode is modes.DEFAULTS and len(plain) > 1 and plain[0] > plain[-1]:
            ratios.append((sampled[0] - sampled[-1]) / (plain[0] - plain[-1]))
    return max(1, statistics.median(ratios or [1]))


@dataclass(frozen=True)
class Noise:
    # The step to which the logits are rounded, or 0 if it is too fine to matter.
    step: float = 0
    # A low default temperature stretches the logits by this much, and their rounding with them.
    default_stretch: float = 1
    # Between the release's own runs: the gaps, and the replies with no tokens that differ.
    largest_gap: float = 0
    mean_gap: float = 0
    blind_flips: int = 0

    def tolerance(self, mode: Mode = modes.GREEDY) -> float:
        """Return by how much one log probability may differ."""
        stretch = self.default_stretch if mode is modes.DEFAULTS else 1
        return max(FLOOR, _HEADROOM * self.largest_gap, _STEPS * self.step * stretch)

    @property
    def is_slight(self) -> bool:
        return self.tolerance() <= 10 * FLOOR


def measure(requests: Sequence[CompletionRequest], runs: Sequence[Sequence[Reply]]) -> Noise:
    """Return the noise of a release, from one or more `runs` of it."""
    if not runs:
        return Noise()
    step = _rounding_step(requests, runs[0])
    own = [alignment.align(requests, runs[0], again, rounded=step > 0) for again in runs[1:]]
    return Noise(
        step,
        _default_stretch(requests, runs[0]),
        largest_gap=max((found.largest_gap for found in own), default=0),
        mean_gap=max((found.mean_gap for found in own), default=0),
        blind_flips=max((len(found.blind_flips) for found in own), default=0),
    )
