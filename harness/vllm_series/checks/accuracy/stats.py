"""Statistics of two runs over the same documents.

Only answers that were lost or gained carry information, so pairing needs far fewer documents than
comparing two scores. Tango's interval holds up when few answers differ. The smallest detectable
drop takes twice the lesser of lost and gained as noise.
tests/harness/checks/test_stats.py checks the false alarms and the power by seeded simulation.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy  # It loads a submodule, which takes a second, only when that is first used.

from vllm_series.checks.accuracy.result import Paired
from vllm_series.engine.report.results import Status
from vllm_series.system import hints
from vllm_series.system.errors import UsageError

# A smaller change in a document's score counts as neither lost nor gained.
_ROUNDING = 1e-3


@dataclass(frozen=True)
class Design:
    alpha: float = 0.05
    power: float = 0.8
    margin: float = 0.03

    def __post_init__(self) -> None:
        if not (0 < self.alpha < 0.5 and 0.5 <= self.power < 1 and 0 < self.margin < 1):
            alpha, power, margin = map(hints.option, ("alpha", "power", "margin"))
            raise UsageError(
                f"{alpha} must be in (0, 0.5), {power} in [0.5, 1) and {margin} in (0, 1)"
            )

    @property
    def z(self) -> float:
        return float(scipy.stats.norm.isf(self.alpha / 2))


def mcnemar(lost: int, gained: int) -> float:
    """The exact one-sided p-value of a drop."""
    return float(scipy.stats.binom.sf(lost - 1, lost + gained, 0.5))


def interval(lost: int, gained: int, samples: int, design: Design) -> tuple[float, float]:
    """Tango's score interval for the change, which holds up when few answers differ."""
    z = design.z

    def upper(down: int, up: int) -> float:
        def excess(change: float) -> float:
            b = -up - down + (2 * samples - up + down) * change
            root = math.sqrt(max(0, b * b + 8 * samples * down * change * (1 - change)))
            variance = (root - b) / (2 * samples) + change * (1 - change)
            return samples * change - (up - down) - z * math.sqrt(max(0, samples * variance))

        seen = (up - down) / samples
        return 1.0 if up == samples else float(scipy.optimize.brentq(excess, seen + 1e-9, 1))

    return -upper(gained, lost), upper(lost, gained)


def power(drop: float, noise: float, samples: int, design: Design) -> float:
    """How often a true `drop` is significant, if a share `noise` of answers flips either way."""
    differing = np.arange(samples + 1)
    likelihood = scipy.stats.binom.pmf(differing, samples, min(1, noise + drop))
    differing = differing[likelihood > 1e-12]
    likelihood = likelihood[likelihood > 1e-12]
    most_by_chance = scipy.stats.binom.isf(design.alpha, differing, 0.5)
    share_lost = (noise / 2 + drop) / (noise + drop)
    return float(likelihood @ scipy.stats.binom.sf(most_by_chance, differing, share_lost))


@cache
def detectable_drop(noise: float, samples: int, design: Design) -> float | None:
    """The smallest drop found with the design's power; None if there is no such drop."""

    def shortfall(drop: float) -> float:
        return power(drop, noise, samples, design) - design.power

    if noise >= 1 or shortfall(1 - noise) < 0:
        return None
    return float(scipy.optimize.brentq(shortfall, 1e-9, 1 - noise, xtol=1e-5))


def compare(before: Sequence[bool], after: Sequence[bool], design: Design) -> Paired:
    pairs = list(zip(before, after, strict=True))
    samples = len(pairs)
    lost = pairs.count((True, False))
    gained = pairs.count((False, True))
    low, high = interval(lost, gained, samples, design)
    return Paired(
        samples=samples,
        before=sum(before) / samples,
        after=sum(after) / samples,
        lost=lost,
        gained=gained,
        change=(gained - lost) / samples,
        low=low,
        high=high,
        p_value=mcnemar(lost, gained),
        detectable_drop=detectable_drop(2 * min(lost, gained) / samples, samples, design),
    )


def compare_means(before: Sequence[float], after: Sequence[float], design: Design) -> Paired:
    """Do as `compare` does for scores that are not just right or wrong, with Student's t-test."""
    changes = np.subtract(after, before)
    samples = len(changes)
    change = float(changes.mean())
    # The documents that were drawn may all agree by chance, so few of them never give a narrow
    # interval. This is about the width that `interval` has when no answer differs.
    error = max(float(changes.std()) / math.sqrt(max(samples - 1, 1)), design.z / samples)
    spread = scipy.stats.t(max(samples - 1, 1))
    width = error * float(spread.isf(design.alpha / 2))
    return Paired(
        samples=samples,
        before=float(np.mean(before)),
        after=float(np.mean(after)),
        lost=int((changes < -_ROUNDING).sum()),
        gained=int((changes > _ROUNDING).sum()),
        change=change,
        low=change - width,
        high=change + width,
        p_value=float(spread.cdf(change / error)),
        detectable_drop=error * float(spread.isf(design.alpha) + spread.ppf(design.power)),
        is_mean=True,
    )


def samples_needed(paired: Paired, design: Design) -> int:
    """About how many documents rule out the margin, with the design's power, if nothing changed."""
    if paired.is_mean:
        assert paired.detectable_drop
        growth = max(paired.detectable_drop, paired.high - paired.low) / design.margin
        return max(math.ceil(paired.samples * growth**2), paired.samples + 1)
    differing = (paired.lost + paired.gained) / paired.samples
    # The variance is largest where the interval's end lies: at a drop of the margin.
    spread = design.z * math.sqrt(differing + design.margin)
    spread += float(scipy.stats.norm.ppf(design.power)) * math.sqrt(differing)
    return max(math.ceil((spread / design.margin) ** 2), paired.samples + 1)


def _undecided(paired: Paired, design: Design) -> tuple[Status, str]:
    needed = samples_needed(paired, design)
    return Status.INCONCLUSIVE, f"{paired.samples} samples cannot decide; about {needed} are needed"


def _floor(paired: Paired, design: Design) -> tuple[Status, str] | None:
    right = round(paired.before * paired.samples)
    if paired.is_mean and abs(paired.before) > design.margin:
        return None
    if paired.before > design.margin and mcnemar(right, 0) <= design.alpha:
        return None
    return Status.INCONCLUSIVE, (
        f"the baseline, {right} right of {paired.samples}, is too near zero to show a drop; "
        "use more samples, an easier task or a larger model"
    )


def no_harm(
    paired: Paired, design: Design, significance: float | None = None
) -> tuple[Status, str]:
    """Judge the claim. A drop is real if its p-value is at most `significance`, or else alpha."""
    significant = paired.p_value <= (significance or design.alpha)
    floor = _floor(paired, design)
    if paired.low > -design.margin and not floor:
        smaller = ", though there is a significant smaller one" if significant else ""
        return Status.PASSED, f"a drop of {design.margin:g} is ruled out{smaller}"
    if significant:
        return Status.FAILED, "the score dropped significantly"
    return floor or _undecided(paired, design)


def drop_expected(
    paired: Paired, design: Design, significance: float | None = None
) -> tuple[Status, str]:
    if paired.p_value <= (significance or design.alpha):
        if paired.after <= design.margin < paired.before / 2:
            return Status.FAILED, "the score fell to about zero, as that of a broken server does"
        return Status.PASSED, "the score is significantly lower, as the pin expects"
    floor = _floor(paired, design)
    if paired.low > -design.margin and not floor:
        return Status.FAILED, f"the score did not fall: a drop of {design.margin:g} is ruled out"
    return floor or _undecided(paired, design)
