"""Lining up two servers' replies, token by token, for as long as they continue the same text."""

import os
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from vllm_series.checks.accuracy.probes import Probe, Reply, Token
from vllm_series.report.results import Difference


def _describe(token: Token, about: str | None) -> str:
    about = token.text if about is None else about
    value = f"{token.top[about]:.4f}" if about in token.top else "below the top"
    other = "" if about == token.text else f" of {about!r}"
    return f"{token.text!r} (log probability{other} {value})"


@dataclass(frozen=True, eq=False)
class Place:
    """One token of a reply, from the release (`ours`) and from another run (`theirs`)."""

    probe: Probe
    before: Sequence[Token]
    ours: Token
    theirs: Token

    @property
    def flipped(self) -> bool:
        return self.ours.text != self.theirs.text

    @cached_property
    def shared(self) -> list[str]:
        """The tokens that both list, with the likeliest first."""
        both = self.ours.top.keys() & self.theirs.top.keys()
        return sorted(both, key=lambda text: (-self.ours.top[text], text))

    @cached_property
    def shift(self) -> float:
        """How far a sampled place's whole list has moved, as it does when top-p keeps one more."""
        if self.probe.mode.is_greedy or not self.shared:
            return 0
        return self.theirs.top[self.shared[0]] - self.ours.top[self.shared[0]]

    @cached_property
    def _gaps(self) -> dict[str, float]:
        ours = self.ours.top
        theirs = {text: value - self.shift for text, value in self.theirs.top.items()}
        gaps = {text: abs(ours[text] - theirs[text]) for text in self.shared}
        if ours and theirs:
            # A token that one side lists must have been too unlikely for the other's list.
            our_edge = self.ours.ranked[-1]
            their_edge = self.theirs.ranked[-1] - self.shift
            gaps |= {text: ours[text] - their_edge for text in ours.keys() - theirs.keys()}
            gaps |= {text: theirs[text] - our_edge for text in theirs.keys() - ours.keys()}
        return gaps

    @property
    def gap(self) -> float:
        """The largest difference between two log probabilities, apart from the shift."""
        return max([0, *self._gaps.values()])

    def difference(self, about: str | None = None) -> Difference:
        return Difference(
            self.probe.where,
            self.probe.prompt.text,
            common="".join(token.text for token in self.before),
            token=len(self.before) + 1,
            unpatched=_describe(self.ours, about),
            patched=_describe(self.theirs, about),
        )

    def widest_difference(self) -> Difference:
        return self.difference(max(self._gaps, key=self._gaps.__getitem__, default=None))


@dataclass
class Alignment:
    places: list[Place] = field(default_factory=list)
    # Replies that differ and have no tokens to look at. Each may be a flip like any other.
    blind_flips: list[Difference] = field(default_factory=list)
    # Differences that no rounding explains, such as an error, or other text for the same tokens.
    faults: list[Difference] = field(default_factory=list)

    @property
    def largest_gap(self) -> float:
        return max((place.gap for place in self.places), default=0)

    @property
    def mean_gap(self) -> float:
        return statistics.fmean(place.gap for place in self.places) if self.places else 0

    @property
    def flips(self) -> int:
        return len(self.blind_flips) + sum(place.flipped for place in self.places)


def _whole(probe: Probe, ours: Reply, theirs: Reply) -> Difference:
    common = os.path.commonprefix([ours.text, theirs.text])  # noqa: RUF071

    def rest(reply: Reply) -> str:
        ending = f"{len(reply.tokens)} tokens, " if ours.tokens else ""
        return reply.error or f"{reply.text[len(common) :]!r} ({ending}ended by {reply.finish})"

    token = None
    if len(ours.tokens) != len(theirs.tokens) and not theirs.error:
        token = min(len(ours.tokens), len(theirs.tokens)) + 1
    return Difference(probe.where, probe.prompt.text, common, token, rest(ours), rest(theirs))


def _is_unclear(place: Place) -> bool:
    """Whether tokens with the same text may be different tokens, as parts of a character are."""
    if place.ours == place.theirs:
        return False
    chosen = place.ours.text
    return place.ours.merged or place.theirs.merged or not chosen or "\ufffd" in chosen


def _add(found: Alignment, probe: Probe, ours: Reply, theirs: Reply, *, rounded: bool) -> None:
    for index, pair in enumerate(zip(ours.tokens, theirs.tokens, strict=False)):
        place = Place(probe, ours.tokens[:index], *pair)
        if rounded and _is_unclear(place):
            return
        found.places.append(place)
        if place.flipped:
            return
    summaries = {(r.text, r.finish, len(r.tokens), r.error) for r in (ours, theirs)}
    if len(summaries) == 1 or (ours.error and theirs.error):
        return
    if ours.tokens or theirs.tokens or ours.error or theirs.error:
        found.faults.append(_whole(probe, ours, theirs))
    else:
        found.blind_flips.append(_whole(probe, ours, theirs))


def align(
    probes: Sequence[Probe], first: Sequence[Reply], second: Sequence[Reply], *, rounded: bool
) -> Alignment:
    """Line up two runs. `rounded` says that the logits have so few bits that near ties swap."""
    found = Alignment()
    for probe, ours, theirs in zip(probes, first, second, strict=True):
        _add(found, probe, ours, theirs, rounded=rounded)
    return found
