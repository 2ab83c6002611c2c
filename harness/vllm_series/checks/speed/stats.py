"""The ratio of two servers' costs, with its bounds.

The error is the larger of the spread within starts and that between them, with Student's t.
At each look, a cost at the margin passes 1 time in 40.
The chance of a false alarm, 1 in 20, is shared among the measures.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from vllm_series.engine.report.results import Status

# The chance that one look at the rounds passes a cost that is just at its limit.
_WRONG_PASS = 0.025
# The chance that one look fails any of the measures, if all are just at their limits.
_FALSE_ALARM = 0.05

# The rounds of one start of both servers. Each is the unpatched cost and the patched one.
Rounds = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class CostRatio:
    unpatched: float
    patched: float
    # The bounds of patched / unpatched. One start alone gives none.
    bounds: tuple[float, float] | None

    def verdict(self, limit: float) -> Status:
        if self.bounds and self.bounds[1] <= limit:
            return Status.PASSED
        return Status.FAILED if self.bounds and self.bounds[0] > limit else Status.INCONCLUSIVE


def estimate(starts: Sequence[Rounds], measures: int) -> CostRatio:
    """Compare the means, since a median would hide a cost that only some requests pay.

    `measures` is how many are judged in all. Any of them could raise a false alarm, so the lower
    bound allows for their number. A wrong pass needs the one that is bad to pass, so the upper
    bound need not.
    """
    arrays = [np.array(rounds, dtype=float) for rounds in starts]
    means = np.array([rounds.mean(axis=0) for rounds in arrays])
    unpatched, patched = map(float, means.mean(axis=0))
    if len(arrays) < 2 or not (means > 0).all():
        return CostRatio(unpatched, patched, None)
    error = _standard_error(arrays)
    freedom = sum(map(len, arrays)) - 1
    below = scipy.stats.t.isf(_FALSE_ALARM / measures, freedom) * error
    above = scipy.stats.t.isf(_WRONG_PASS, freedom) * error
    ratio = patched / unpatched
    return CostRatio(
        unpatched, patched, (ratio * math.exp(-below), ratio * math.exp(min(above, 9)))
    )


def _standard_error(starts: Sequence[np.ndarray]) -> float:
    """Return that of the ratio's logarithm. Starts may differ by more than their rounds explain."""
    shares = [rounds / rounds.mean(axis=0) for rounds in starts if len(rounds) > 1]
    within = sum(np.var(s[:, 1] - s[:, 0], ddof=1) / len(s) for s in shares) / len(starts)
    between = np.var([math.log(r[:, 1].mean() / r[:, 0].mean()) for r in starts], ddof=1)
    return math.sqrt(max(within, between) / len(starts))
