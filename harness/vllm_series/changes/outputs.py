"""How two releases continue the same prompts, and how they score. Rounding is no change."""

from collections.abc import Iterator, Sequence

from vllm_series.changes.change import Change, How, Kind
from vllm_series.checks.accuracy import alignment, noise, scoring, stats
from vllm_series.checks.accuracy.alignment import TokenPair
from vllm_series.checks.accuracy.completions import CompletionRequest
from vllm_series.checks.accuracy.plan import Plan
from vllm_series.checks.accuracy.result import Difference
from vllm_series.checks.accuracy.servers import Responses
from vllm_series.system import console

# Another version of torch adds in another order, which moves a log probability by less than this.
_ROUNDING = 0.01
# Rounding alone changes a seeded sample now and then. It does not change this share of them.
_SHARE_OF_SAMPLES = 0.2


def _change(name: str, examples: Sequence[Difference], total: int) -> Change:
    first = examples[0]
    replies = {one.where for one in examples}
    modes = list(dict.fromkeys(one.where.split(", ", 1)[-1] for one in examples))
    lines = [
        f"{first.where}: {first.prompt[:200]!r}, after {first.common[-200:]!r}",
        f"was {first.unpatched}",
        f"is {first.patched}",
    ]
    detail = f"in {len(replies)} of {total} replies: {console.some(modes, 2)}"
    return Change(Kind.OUTPUT, name, How.CHANGED, detail, lines)


def _is_no_tie(place: TokenPair, tolerance: float) -> bool:
    top = place.unpatched.top
    lead = top.get(place.unpatched.text, 0) - top.get(place.patched.text, -float("inf"))
    return abs(lead) > 2 * tolerance


def compare(
    requests: Sequence[CompletionRequest], old: Responses, new: Responses
) -> Iterator[Change]:
    own = [noise.measure(requests, side.replies) for side in (old, new)]
    tolerance = max(_ROUNDING, *(one.tolerance() for one in own))
    rounded = any(one.step for one in own)
    found = alignment.align(requests, old.replies[0], new.replies[0], rounded=rounded)
    flips = [place for place in found.places if place.flipped]
    greedy = [
        p.difference() for p in flips if p.request.mode.is_greedy and _is_no_tie(p, tolerance)
    ]
    sampled = [place.difference() for place in flips if not place.request.mode.is_greedy]
    samples = sum(not request.mode.is_greedy for request in requests)
    # In 16 bits, rounding changes many samples.
    by_chance = samples * (3 * _SHARE_OF_SAMPLES if rounded else _SHARE_OF_SAMPLES)
    wide = [p.widest_difference() for p in found.places if max(p.gap, abs(p.shift)) > tolerance]
    groups = {
        "the tokens of greedy outputs": greedy,
        "the tokens that a seed gives": sampled if len(sampled) > by_chance else [],
        "log probabilities": wide,
        "the text or the end of the same tokens": [*found.faults, *found.blind_flips],
    }
    yield from (_change(name, one, len(requests)) for name, one in groups.items() if one)


def score(plan: Plan, old: Responses, new: Responses) -> tuple[list[Change], str]:
    """Return the change in the score, if it is significant, and a note with the score."""
    name = plan.dataset.name
    if not (old.scores and new.scores):
        return [], f"{name} was not scored."
    if not (paired := scoring.pair(old.scores[0], new.scores[0], plan.design)):
        if old.scores[0].samples == new.scores[0].samples:
            return [], f"Every answer to {name} is the same."
        return [Change(Kind.SCORE, name, How.CHANGED, "some answers changed")], ""
    rise = 1 - paired.p_value if paired.is_mean else stats.mcnemar(paired.gained, paired.lost)
    is_real = min(paired.p_value, rise) <= plan.design.alpha / 2
    changes = [Change(Kind.SCORE, name, How.CHANGED, paired.figures)] if is_real else []
    return changes, f"{name} on {plan.model}: {paired.figures}."
