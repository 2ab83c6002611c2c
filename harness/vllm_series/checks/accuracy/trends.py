"""Differences that lean one way. Noise cancels out over many prompts, and a fault does not.

Each trend measures one thing on both servers, for each request, and applies Student's t-test to the
differences. That needs no second run of the release, so it does not depend on that run's luck.
"""

import math
import statistics
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import scipy

from vllm_series.checks.accuracy import modes
from vllm_series.checks.accuracy.alignment import TokenPair
from vllm_series.checks.accuracy.modes import Mode
from vllm_series.checks.accuracy.noise import FLOOR, Noise

# For each trend. A run has about 30, so noise alone fails it about 3 times in 1,000.
_FALSE_ALARMS = 1e-4
# A fault counts as visible if the test would see it this often.
_POWER = 0.9
# Rounding moves a value by whole steps, and a few such moves can be equal by chance.
_FEWEST_REQUESTS = 8


def _leads(place: TokenPair) -> tuple[float, float]:
    """Return, for each side, how far its likeliest token leads the next ones."""
    pairs = list(zip(place.unpatched.ranked, place.patched.ranked, strict=False))
    if len(pairs) < 2:
        return 0, 0
    unpatched, patched = (
        [side[0] - value for value in side[1:]] for side in zip(*pairs, strict=True)
    )
    return statistics.fmean(unpatched), statistics.fmean(patched)


def _scale(places: Sequence[TokenPair]) -> float | None:
    unpatched, patched = map(sum, zip(*map(_leads, places), strict=True))
    # Where the tokens all but tie, a ratio of their distances would be only noise.
    return math.log(patched / unpatched) if min(unpatched, patched) > 1 else None


def _lead(places: Sequence[TokenPair]) -> float | None:
    return statistics.fmean(patched - unpatched for unpatched, patched in map(_leads, places))


def _kept(places: Sequence[TokenPair]) -> float | None:
    """The likeliest token's share falls by as much as the probability that is kept rises."""
    listed = [place for place in places if place.unpatched.top and place.patched.top]
    changes = [place.unpatched.ranked[0] - place.patched.ranked[0] for place in listed]
    return statistics.fmean(changes) if changes else None


def _logit_of(text: str) -> Callable[[Sequence[TokenPair]], float | None]:
    def measure(places: Sequence[TokenPair]) -> float | None:
        changes = []
        for place in places:
            moved = {t: place.patched.top[t] - place.unpatched.top[t] for t in place.shared}
            if text in moved and len(moved) > 1:
                changes.append(moved.pop(text) - statistics.fmean(moved.values()))
        return statistics.fmean(changes) if changes else None

    return measure


@dataclass(frozen=True)
class Trend:
    subject: str
    modes: Collection[Mode]
    # The change over one request's places, or None if they do not show it.
    measure: Callable[[Sequence[TokenPair]], float | None]
    # Whether a change is the logarithm of a factor. If not, it is in units of a logit.
    is_factor: bool = False
    # The smallest change that a run must be able to see in order to pass, if there is one.
    promise: float | None = None
    # Whether it shows only in log probabilities from after sampling.
    in_sampler: bool = True

    def size(self, change: float) -> str:
        return f"{math.expm1(change):.1%}" if self.is_factor else f"{change:.2f}"


_UNFORCED = {mode for mode in (*modes.GENERAL, *modes.SAMPLER) if not mode.is_forced}
_FIXED = (
    Trend("the scale of the logits", _UNFORCED, _scale, True, math.log(1.05), in_sampler=False),
    Trend("1 / the temperature", [modes.TOP_K], _scale, True, math.log(1.15)),
    Trend("the probability that top-k keeps", [modes.TOP_K], _kept, True, math.log(1.25)),
    Trend("the probability that top-p keeps", [modes.TOP_P], _kept, True, math.log(1.25)),
    Trend("the probability that min-p keeps", [modes.MIN_P], _kept, True, math.log(1.25)),
    Trend("a logit under the repetition penalty", [modes.REPETITION], _lead, promise=0.5),
    Trend("a logit under the presence penalty", [modes.PRESENCE], _lead, promise=0.5),
    Trend("a logit under the frequency penalty", [modes.FREQUENCY], _lead, promise=0.5),
    Trend("1 / the default temperature", [modes.DEFAULTS], _scale, True),
    Trend("the probability that the defaults keep", [modes.DEFAULTS], _kept, True),
)


@dataclass(frozen=True)
class Estimate:
    trend: Trend
    change: float
    # The largest change that noise explains, and the smallest that this run could have seen.
    allowed: float
    visible: float
    # The place at which the change is largest, if it was measured.
    example: TokenPair | None = None

    @property
    def is_real(self) -> bool:
        return abs(self.change) > self.allowed

    def __str__(self) -> str:
        if self.trend.is_factor:
            return f"{self.trend.subject} is multiplied by {math.exp(self.change):.4f}"
        return f"{self.trend.subject} moves by {self.change:+.3f}"


def _estimate(trend: Trend, by_request: Sequence[list[TokenPair]], noise: Noise) -> Estimate:
    own = [places for places in by_request if places[0].request.mode in trend.modes]
    measured = [(change, places) for places in own if (change := trend.measure(places)) is not None]
    if len(measured) < _FEWEST_REQUESTS:
        return Estimate(trend, 0, math.inf, math.inf)
    changes = [change for change, _ in measured]
    error = statistics.stdev(changes) / math.sqrt(len(changes))
    spread = scipy.stats.t(len(changes) - 1)
    # Another order of rounding can lean one way too, by up to a step. Distances are many steps.
    least = max(FLOOR, noise.step / 10 if trend.is_factor else noise.step)
    allowed = max(least, error * float(spread.isf(_FALSE_ALARMS / 2)))
    visible = allowed + error * float(spread.ppf(_POWER))
    _, places = max(measured, key=lambda pair: abs(pair[0]))
    example = max(places, key=lambda place: max(place.gap, abs(place.shift)))
    return Estimate(trend, statistics.fmean(changes), allowed, visible, example)


def _of_common_tokens(by_request: Sequence[list[TokenPair]]) -> Iterator[Trend]:
    listed = [{text for place in places for text in place.shared} for places in by_request]
    counts = {text: sum(text in own for own in listed) for text in sorted(set().union(*listed))}
    for text in sorted(counts, key=lambda text: -counts[text])[:20]:
        yield Trend(f"the logit of {text!r}", _UNFORCED, _logit_of(text), in_sampler=False)


def estimate(places: Sequence[TokenPair], noise: Noise) -> list[Estimate]:
    """Return an estimate for each part of the sampler, and for each of the commonest tokens."""
    grouped: dict[str, list[TokenPair]] = {}
    for place in places:
        grouped.setdefault(place.request.where, []).append(place)
    by_request = list(grouped.values())
    return [
        _estimate(trend, by_request, noise) for trend in (*_FIXED, *_of_common_tokens(by_request))
    ]
