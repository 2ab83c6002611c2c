"""Deciding whether two servers gave the same outputs, up to the noise of the release itself.

docs/accuracy.md gives the reasons for each rule.
"""

import math
import os
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from scipy.stats import binom, poisson

from vllm_series.checks.accuracy.lm_eval import Sample
from vllm_series.checks.accuracy.probes import GREEDY, TOP_TOKENS, Probe, Reply, Token
from vllm_series.report.results import Difference

# The least tolerance for a log probability. Rounding in float32 stays about 20 times below it.
FLOOR = 1e-3
# The tolerance is this many times the largest gap between two runs of the release.
HEADROOM = 4
# How rarely noise alone may exceed a number of chance events that is allowed.
_FALSE_ALARMS = 0.01
# Noise moves a token across the edge of top-p about this much more often than it flips a sample.
_EDGE_RATE = 100


@dataclass(frozen=True)
class Verdict:
    same: bool
    reason: str
    difference: Difference | None = None


@dataclass
class _Gaps:
    """How one run's replies differ from another's. Each event is (its size, where it is)."""

    # At each place that both replies reach, the largest gap between log probabilities.
    values: list[tuple[float, Difference]] = field(default_factory=list)
    # At each sampled place, how differently the two were renormalised, as by the edge of top-p.
    shifts: list[tuple[float, Difference]] = field(default_factory=list)
    # Greedy tokens that differ, each with its distance from a tie.
    greedy_flips: list[tuple[float, Difference]] = field(default_factory=list)
    sampled_flips: list[Difference] = field(default_factory=list)
    # Differences that no rounding explains, such as an error, or other text for the same tokens.
    faults: list[Difference] = field(default_factory=list)
    # Each pair is how far a token is below the likeliest, in the one run and in the other.
    distances: list[tuple[float, float]] = field(default_factory=list)

    @property
    def largest(self) -> float:
        return max((gap for gap, _ in self.values), default=0)

    @property
    def mean(self) -> float:
        return statistics.fmean(gap for gap, _ in self.values) if self.values else 0

    def _over_distances(self, total: float) -> float:
        return total / (sum(ours**2 for ours, _ in self.distances) or 1)

    @property
    def scale_change(self) -> float:
        """By what fraction the logits are stretched: a least-squares slope, less 1."""
        return self._over_distances(sum(a * (b - a) for a, b in self.distances))

    @property
    def relative_noise(self) -> float:
        return math.sqrt(self._over_distances(sum((b - a) ** 2 for a, b in self.distances)))


def _describe(token: Token, about: str | None = None) -> str:
    about = token.text if about is None else about
    value = f"{token.top[about]:.4f}" if about in token.top else "below the top"
    other = "" if about == token.text else f" of {about!r}"
    return f"{token.text!r} (log probability{other} {value})"


def _edge(top: Mapping[str, float]) -> float:
    """Return the lowest value of a top list. The sampled token is listed too, however unlikely."""
    return sorted(top.values(), reverse=True)[:TOP_TOKENS][-1]


def _add_place(gaps: _Gaps, probe: Probe, ours: Token, theirs: Token, before: list[Token]) -> None:
    def at(about: str | None = None) -> Difference:
        common = "".join(token.text for token in before)
        sides = (_describe(ours, about), _describe(theirs, about))
        return Difference(probe.where, probe.prompt.text, common, len(before) + 1, *sides)

    shared = sorted(ours.top.keys() & theirs.top.keys(), key=lambda text: (-ours.top[text], text))
    if not shared:
        gaps.faults.append(at())
        return
    offset = theirs.top[shared[0]] - ours.top[shared[0]]
    shift = 0 if probe.mode == GREEDY else offset
    a, b = ours.top, {text: value - shift for text, value in theirs.top.items()}
    gap = {text: abs(a[text] - b[text]) for text in shared}
    # A token that one side lists must have been too unlikely for the other's list.
    gap |= {text: a[text] - _edge(b) for text in a.keys() - b.keys()}
    gap |= {text: b[text] - _edge(a) for text in b.keys() - a.keys()}
    worst = max(gap, key=lambda text: gap[text])
    gaps.values.append((gap[worst], at(worst)))
    gaps.shifts += [] if probe.mode == GREEDY else [(abs(shift), at())]
    gaps.distances += [(a[shared[0]] - a[text], b[shared[0]] - b[text]) for text in shared[1:]]
    if ours.text != theirs.text and probe.mode == GREEDY:
        gaps.greedy_flips.append((abs(a.get(ours.text, 0) - a.get(theirs.text, -math.inf)), at()))
    elif ours.text != theirs.text:
        gaps.sampled_flips.append(at())


def _whole(probe: Probe, ours: Reply, theirs: Reply) -> Difference:
    common = os.path.commonprefix([ours.text, theirs.text])  # noqa: RUF071

    def rest(reply: Reply) -> str:
        ending = f"{len(reply.tokens)} tokens, " if ours.tokens else ""
        return reply.error or f"{reply.text[len(common) :]!r} ({ending}ended by {reply.finish})"

    token = min(len(ours.tokens), len(theirs.tokens)) + 1
    shorter = len(ours.tokens) != len(theirs.tokens) and not theirs.error
    return Difference(
        probe.where, probe.prompt.text, common, token if shorter else None, rest(ours), rest(theirs)
    )


def _compare(probes: Sequence[Probe], first: Sequence[Reply], second: Sequence[Reply]) -> _Gaps:
    gaps = _Gaps()
    for probe, ours, theirs in zip(probes, first, second, strict=True):
        if ours.error and theirs.error:
            continue
        for place, (a, b) in enumerate(zip(ours.tokens, theirs.tokens, strict=False)):
            _add_place(gaps, probe, a, b, ours.tokens[:place])
            if a.text != b.text:
                break  # From here on they continue different texts.
        else:
            summaries = {(r.text, r.finish, len(r.tokens), r.error) for r in (ours, theirs)}
            if len(summaries) > 1:
                # With no tokens to look at, other text may be a flip like any other.
                blind = not (ours.tokens or theirs.tokens or ours.error or theirs.error)
                (gaps.sampled_flips if blind else gaps.faults).append(_whole(probe, ours, theirs))
    return gaps


def allowed_changes(own: int, *, steady: bool) -> int:
    """Return how many results may change, when `own` do between two runs of the release.

    On a `steady` device, no change in the release means that none is allowed.
    """
    if steady and not own:
        return 0
    count = own
    while binom.sf(count, count + 1 + own, 0.5) > _FALSE_ALARMS / 10:
        count += 1
    return count


def _by_chance(expected: float) -> int:
    return int(poisson.isf(_FALSE_ALARMS, expected)) if expected > 0 else 0


def tolerance(probes: Sequence[Probe], release: Sequence[Sequence[Reply]]) -> float:
    """Return by how much a log probability may differ, given several runs of the release."""
    noise = max((_compare(probes, release[0], again).largest for again in release[1:]), default=0)
    return max(FLOOR, HEADROOM * noise)


def outputs(
    probes: Sequence[Probe],
    release: Sequence[Sequence[Reply]],
    patched: Sequence[Reply],
    *,
    steady: bool,
) -> Verdict:
    """Compare `patched` with the first run of the release. Its other runs show the noise."""
    found, limit = _compare(probes, release[0], patched), tolerance(probes, release)
    noise = [_compare(probes, release[0], again) for again in release[1:]]
    places, mean = len(found.values), min(limit, max(gaps.mean for gaps in (found, *noise)))
    # Where the log probabilities are taken before the penalties, they do not show a near tie.
    ties_show = all(
        token.top.get(token.text) == max(token.top.values(), default=None)
        for probe, reply in zip(probes, release[0], strict=True)
        if probe.mode == GREEDY
        for token in reply.tokens
    )
    no_tie = [where for distance, where in found.greedy_flips if distance > 2 * limit]
    flips = [*found.sampled_flips, *([] if ties_show else no_tie)]
    own_flips = max((len(gaps.sampled_flips) for gaps in noise), default=0)
    # Noise of a given size changes a sample with a probability that is less than that size.
    expected = mean * (len(found.shifts) if ties_show else places)
    most_flips = _by_chance(expected) if places else allowed_changes(own_flips, steady=steady)
    shifts = [where for size, where in found.shifts if size > limit]
    own_noise = max((gaps.relative_noise for gaps in noise), default=0)
    most_scale = max(FLOOR, HEADROOM * own_noise / math.sqrt(len(probes)))
    over = [where for gap, where in found.values if gap > limit]

    problems = {
        "a reply differs in a way that no rounding explains": found.faults,
        f"log probabilities differ by up to {found.largest:.3g}": over,
        "a greedy token differs, and it was no near tie": no_tie if ties_show else [],
        f"{len(flips)} replies take another token, where noise explains {most_flips}": (
            flips if len(flips) > most_flips else []
        ),
        f"sampling keeps another set of tokens at {len(shifts)} places": (
            shifts if len(shifts) > _by_chance(_EDGE_RATE * expected) else []
        ),
        f"the logits are scaled by {1 + found.scale_change:.4f}": (
            [max(found.values, key=lambda event: event[0])[1]]
            if abs(found.scale_change) > most_scale
            else []
        ),
    }
    within = f"tolerance {limit:.3g}" if places else "by text alone, with no log probabilities"
    if reasons := [reason for reason, events in problems.items() if events]:
        order = {probe.where: index for index, probe in enumerate(probes)}
        events = [event for events in problems.values() for event in events]
        first = min(events, key=lambda event: (order[event.where], event.token or math.inf))
        return Verdict(False, f"{'; '.join(reasons)}; {within}", first)
    replies = sum(not reply.error for reply in patched)
    flipped = len(found.greedy_flips) + len(found.sampled_flips)
    compared = f", {places} tokens, largest gap {found.largest:.2g}" if places else ""
    excused = f"; noise explains {flipped} flips" if flipped else ""
    return Verdict(True, f"{replies} replies{compared}, {within}{excused}")


def changed(before: Mapping[str, Sample], after: Mapping[str, Sample]) -> list[str]:
    return [key for key, sample in before.items() if after.get(key) != sample]


def answers(
    release: Sequence[Mapping[str, Sample]], patched: Mapping[str, Sample], *, steady: bool
) -> Verdict:
    """Compare lm_eval's answers with those of the release's first run, document by document."""
    keys = changed(release[0], patched)
    own = max((len(changed(release[0], again)) for again in release[1:]), default=0)
    allowed = allowed_changes(own, steady=steady)
    count = f"{len(keys)} of {len(patched)} lm_eval answers changed"
    if len(keys) <= allowed:
        return Verdict(True, count)
    ours, theirs = release[0][keys[0]], patched[keys[0]]
    sides = (f"{s.answer!r} ({'right' if s.right else 'wrong'})" for s in (ours, theirs))
    where = f"lm_eval document {keys[0].partition(' ')[0]}"
    difference = Difference(where, ours.prompt, "", None, *sides)
    return Verdict(False, f"{count}, where noise explains {allowed}", difference)
