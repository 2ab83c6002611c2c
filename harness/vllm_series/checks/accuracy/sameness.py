"""Deciding whether two servers gave the same outputs, up to noise.

There are three outcomes. A rule finds a fault; or none does, and the run could have seen every
fault that the gate promises to see; or the noise hides too much, and it is inconclusive.
docs/accuracy.md gives the reasons for each rule.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import scipy

from vllm_series.checks.accuracy import alignment, modes, noise, trends
from vllm_series.checks.accuracy.completions import CompletionRequest, Reply, Token
from vllm_series.checks.accuracy.modes import Mode
from vllm_series.checks.accuracy.noise import FLOOR, Noise
from vllm_series.checks.accuracy.result import Difference
from vllm_series.checks.accuracy.samples import Sample
from vllm_series.engine.report.results import Status
from vllm_series.system import console

# How rarely noise alone may exceed a number of chance events that is allowed.
_FALSE_ALARMS = 0.01
# Noise moves a token across the edge of top-p about this much more often than it flips a sample.
_EDGE_RATE = 100
# The gaps may be this many times the release's own on average, or this many steps of rounding.
_MEAN_HEADROOM = 3
# A run must be able to see a fault that changes this share of the sampled replies.
_PROMISED_SHARE = 0.75


@dataclass(frozen=True)
class Finding:
    status: Status
    reason: str
    difference: Difference | None = None
    # The smallest faults that this run could have seen.
    sensitivity: str = ""
    # Whether there is noise, and the sampler was judged only by the tokens that it chose.
    sampler_hidden: bool = False


@dataclass(frozen=True)
class _Problem:
    reason: str
    examples: Sequence[Difference]


def allowed_changes(own: int, *, steady: bool) -> int:
    """Return how many results may change, when `own` do between two runs of the release.

    If the runs are `steady`, no change in the release means that none is allowed.
    """
    if steady and not own:
        return 0
    count = own
    while scipy.stats.binom.sf(count, count + 1 + own, 0.5) > _FALSE_ALARMS / 10:
        count += 1
    return count


def _by_chance(expected: float) -> int:
    return int(scipy.stats.poisson.isf(_FALSE_ALARMS, expected)) if expected > 0 else 0


def _is_allowed(token: Token, mode: Mode) -> bool:
    """Whether a server's own log probabilities allow the token that it chose."""
    if token.merged:
        return True
    if token.text not in token.top:
        return False
    likelier = sum(value > token.top[token.text] for value in token.top.values())
    return likelier < (mode.top_k or math.inf)


@dataclass(frozen=True)
class _Outputs:
    requests: Sequence[CompletionRequest]
    release: Sequence[Sequence[Reply]]
    patched: Sequence[Reply]
    steady: bool

    @cached_property
    def noise(self) -> Noise:
        return noise.measure(self.requests, self.release)

    @cached_property
    def found(self) -> alignment.Alignment:
        return alignment.align(
            self.requests, self.release[0], self.patched, rounded=self.noise.step > 0
        )

    @cached_property
    def estimates(self) -> list[trends.Estimate]:
        return trends.estimate(self.found.places, self.noise)

    def _tokens_of_release(self) -> Iterator[tuple[Mode, Token]]:
        for run in self.release:
            for request, reply in zip(self.requests, run, strict=True):
                yield from ((request.mode, token) for token in reply.tokens)

    @cached_property
    def unexplained_modes(self) -> set[Mode]:
        """The modes in which a penalty or a bias decides, and the log probabilities omit it."""
        return {mode for mode, token in self._tokens_of_release() if not _is_allowed(token, mode)}

    @cached_property
    def shows_sampler(self) -> bool:
        """Whether the log probabilities are from after sampling, so that top-k's add up to 1."""
        lists = [token.top for mode, token in self._tokens_of_release() if mode is modes.TOP_K]
        whole = sum(sum(map(math.exp, top.values())) > 1 - FLOOR for top in lists)
        return whole > len(lists) / 2

    @cached_property
    def open_places(self) -> list[alignment.TokenPair]:
        """The places at which no rule but the count of flips says which token is right."""
        return [
            place
            for place in self.found.places
            if not place.request.mode.is_greedy or place.request.mode in self.unexplained_modes
        ]

    @cached_property
    def expected_flips(self) -> float:
        """With the same seed, a gap changes a sample with a probability of under half its size."""
        gap = max(self.found.mean_gap, self.noise.mean_gap)
        return min(gap, self.noise.tolerance()) / 2 * len(self.open_places)

    @cached_property
    def most_flips(self) -> int:
        if self.found.places:
            return _by_chance(self.expected_flips)
        return allowed_changes(self.noise.blind_flips, steady=self.steady)

    def no_rounding_explains(self) -> _Problem:
        return _Problem("a reply differs in a way that no rounding explains", self.found.faults)

    def wide_gaps(self) -> _Problem:
        wide = [p for p in self.found.places if p.gap > self.noise.tolerance(p.request.mode)]
        reason = f"log probabilities differ by up to {self.found.largest_gap:.3g}"
        return _Problem(reason, [place.widest_difference() for place in wide])

    def more_noise(self) -> _Problem:
        usual = max(self.noise.mean_gap, self.noise.step * self.noise.default_stretch)
        examples = []
        if not self.noise.is_slight and self.found.mean_gap > _MEAN_HEADROOM * usual:
            examples.append(max(self.found.places, key=lambda p: p.gap).widest_difference())
        return _Problem(
            f"log probabilities differ by {self.found.mean_gap:.3g} on average", examples
        )

    def forbidden_tokens(self) -> _Problem:
        examples = [
            place.difference()
            for place in self.found.places
            if place.request.mode not in self.unexplained_modes
            and not _is_allowed(place.patched, place.request.mode)
        ]
        return _Problem("it chose a token that its own log probabilities rule out", examples)

    def too_many_flips(self) -> _Problem:
        flips = [place.difference() for place in self.open_places if place.flipped]
        flips += self.found.blind_flips
        reason = f"{len(flips)} replies take another token, where noise explains {self.most_flips}"
        return _Problem(reason, flips if len(flips) > self.most_flips else [])

    def other_kept_sets(self) -> _Problem:
        shifted = [p for p in self.found.places if abs(p.shift) > self.noise.tolerance()]
        too_many = len(shifted) > _by_chance(_EDGE_RATE * self.expected_flips)
        reason = f"sampling keeps another set of tokens at {len(shifted)} places"
        return _Problem(reason, [place.difference() for place in shifted] if too_many else [])

    def systematic_changes(self) -> Iterator[_Problem]:
        real = [estimate for estimate in self.estimates if estimate.is_real]
        # A change of scale or temperature moves every token, so the first few say enough.
        for estimate in real[:3]:
            assert estimate.example
            yield _Problem(str(estimate), [estimate.example.widest_difference()])

    def failure(self) -> Finding | None:
        rules = (
            *(self.no_rounding_explains(), self.wide_gaps(), self.more_noise()),
            *(self.forbidden_tokens(), self.too_many_flips(), self.other_kept_sets()),
            *self.systematic_changes(),
        )
        problems = [problem for problem in rules if problem.examples]
        if not problems:
            return None
        order = {request.where: index for index, request in enumerate(self.requests)}
        examples = [example for problem in problems for example in problem.examples]
        first = min(examples, key=lambda found: (order[found.where], found.token or math.inf))
        reasons = [problem.reason for problem in problems]
        return Finding(Status.FAILED, "; ".join([*reasons, self.precision]), first)

    @property
    def precision(self) -> str:
        if self.found.places:
            return f"tolerance {self.noise.tolerance():.3g}"
        return "by text alone, with no log probabilities"

    @property
    def summary(self) -> str:
        parts = [f"{sum(not reply.error for reply in self.patched)} replies"]
        if self.found.places:
            parts += [
                f"{len(self.found.places)} tokens",
                f"largest gap {self.found.largest_gap:.2g}",
            ]
        parts.append(self.precision)
        if self.found.flips:
            parts.append(f"{self.found.flips} flips that noise explains")
        return ", ".join(parts)

    @property
    def promised(self) -> list[trends.Estimate]:
        """The estimates for the faults that we promise to see, where the replies can show them."""
        return [
            estimate
            for estimate in self.estimates
            if estimate.trend.promise and self.found.places
            if self.shows_sampler or not estimate.trend.in_sampler
        ]

    @property
    def sampled_replies(self) -> int:
        answered = zip(self.requests, self.patched, strict=True)
        return sum(not request.mode.is_greedy and not reply.error for request, reply in answered)

    def sensitivity(self) -> str:
        seen = []
        if self.found.places:
            seen.append(f"{self.noise.tolerance():.3g} in one log probability")
        if not self.noise.is_slight:
            seen += [
                f"{estimate.trend.size(estimate.visible)} in {estimate.trend.subject}"
                for estimate in self.promised
                if math.isfinite(estimate.visible)
            ]
        seen.append(f"another token in {self.most_flips + 1} of {len(self.patched)} replies")
        return "; ".join(seen)

    def hidden_faults(self) -> Iterator[str]:
        """Yield each fault that we promise to see, and that this run's noise would hide."""
        if self.found.places and self.noise.is_slight:
            return
        for estimate in self.promised:
            assert estimate.trend.promise
            if estimate.visible > estimate.trend.promise:
                yield f"{estimate.trend.size(estimate.trend.promise)} in {estimate.trend.subject}"
        if not self.shows_sampler and self.found.flips:
            yield "a fault in the sampler, since only its tokens show, and some of those differ"
        elif self.found.places and self.most_flips >= _PROMISED_SHARE * self.sampled_replies:
            yield "a seed that is ignored"


def outputs(
    requests: Sequence[CompletionRequest],
    release: Sequence[Sequence[Reply]],
    patched: Sequence[Reply],
    *,
    steady: bool,
) -> Finding:
    """Compare `patched` with the first run of the release. Its other runs show the noise.

    `steady` says that the batches cannot change a token: it matters only with no log probabilities.
    """
    compared = _Outputs(requests, release, patched, steady)
    if failure := compared.failure():
        return failure
    hidden = not compared.shows_sampler and not compared.noise.is_slight
    if spots := list(compared.hidden_faults()):
        reason = f"the noise could hide {', and '.join(spots)}"
        return Finding(Status.INCONCLUSIVE, reason, None, compared.sensitivity(), hidden)
    return Finding(Status.PASSED, compared.summary, None, compared.sensitivity(), hidden)


def _differ(unpatched: Sample, patched: Sample, own: Noise) -> bool:
    if (unpatched.right, unpatched.answer) != (patched.right, patched.answer):
        return True
    # A likelihood is a sum over tokens, so its rounding grows with its size.
    return any(
        abs(first - second) > own.tolerance() * max(1, abs(first) / 10)
        for first, second in zip(unpatched.likelihoods, patched.likelihoods, strict=True)
    )


def _changed(before: Mapping[str, Sample], after: Mapping[str, Sample], own: Noise) -> list[str]:
    return [key for key, sample in before.items() if _differ(sample, after[key], own)]


def answers(
    release: Sequence[Mapping[str, Sample]],
    patched: Mapping[str, Sample],
    own: Noise,
    *,
    steady: bool,
) -> Finding:
    """Compare lm_eval's answers with those of the release's first run, document by document."""
    keys = _changed(release[0], patched, own)
    by_itself = [len(_changed(release[0], again, own)) for again in release[1:]]
    # Even if the release's runs agree, about this many answers are within rounding of a tie.
    near_ties = round(len(patched) * own.step / 4)
    allowed = allowed_changes(max([near_ties, *by_itself]), steady=steady)
    count = f"{len(keys)} of {len(patched)} lm_eval answers changed"
    if len(keys) <= allowed:
        sensitivity = console.count(allowed + 1, "changed lm_eval answer")
        return Finding(Status.PASSED, count, sensitivity=sensitivity)
    before = release[0][keys[0]]
    after = patched[keys[0]]
    where = f"lm_eval document {keys[0].partition(' ')[0]}"
    difference = Difference(where, before.prompt, "", None, str(before), str(after))
    return Finding(Status.FAILED, f"{count}, where noise explains {allowed}", difference)
