"""Lining up two servers' replies, token by token, for as long as they continue the same text."""

import os
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from vllm_series.checks.accuracy.completions import CompletionRequest, Reply, Token
from vllm_series.checks.accuracy.result import Difference


def _describe(token: Token, about: str | None) -> str:
    about = token.text if about is None else about
    value = f"{token.top[about]:.4f}" if about in token.top else "below the top"
    other = "" if about == token.text else f" of {about!r}"
    return f"{token.text!r} (log probability{other} {value})"


@dataclass(frozen=True, eq=False)
class TokenPair:
    """One token of a reply, from the release and from the run that is compared with it."""

    request: CompletionRequest
    before: Sequence[Token]
    unpatched: Token
    patched: Token

    @property
    def flipped(self) -> bool:
        return self.unpatched.text != self.patched.text

    @cached_property
    def shared(self) -> list[str]:
        """The tokens that both list, with the likeliest first."""
        both = self.unpatched.top.keys() & self.patched.top.keys()
        return sorted(both, key=lambda text: (-self.unpatched.top[text], text))

    @cached_property
    def shift(self) -> float:
        """How far a sampled place's whole list has moved, as it does when top-p keeps one more."""
        if self.request.mode.is_greedy or not self.shared:
            return 0
        return self.patched.top[self.shared[0]] - self.unpatched.top[self.shared[0]]

    @cached_property
    def _gaps(self) -> dict[str, float]:
        unpatched = self.unpatched.top
        patched = {text: value - self.shift for text, value in self.patched.top.items()}
        gaps = {text: abs(unpatched[text] - patched[text]) for text in self.shared}
        if unpatched and patched:
            # A token that one side lists must have been too unlikely for the other's list.
            unpatched_edge = self.unpatched.ranked[-1]
            patched_edge = self.patched.ranked[-1] - self.shift
            gaps |= {
                text: unpatched[text] - patched_edge for text in unpatched.keys() - patched.keys()
            }
            gaps |= {
                text: patched[text] - unpatched_edge for text in patched.keys() - unpatched.keys()
            }
        return gaps

    @property
    def gap(self) -> float:
        """The largest difference between two log probabilities, apart from the shift."""
        return max([0, *self._gaps.values()])

    def difference(self, about: str | None = None) -> Difference:
        return Difference(
            self.request.where,
            self.request.prompt.text,
            common="".join(token.text for token in self.before),
            token=len(self.before) + 1,
            unpatched=_describe(self.unpatched, about),
            patched=_describe(self.patched, about),
        )

    def widest_difference(self) -> Difference:
        return self.difference(max(self._gaps, key=self._gaps.__getitem__, default=None))


@dataclass
class Alignment:
    places: list[TokenPair] = field(default_factory=list)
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


def _whole(request: CompletionRequest, unpatched: Reply, patched: Reply) -> Difference:
    common = os.path.commonprefix([unpatched.text, patched.text])  # noqa: RUF071

    def rest(reply: Reply) -> str:
        ending = f"{len(reply.tokens)} tokens, " if unpatched.tokens else ""
        return reply.error or f"{reply.text[len(common) :]!r} ({ending}ended by {reply.finish})"

    token = None
    if len(unpatched.tokens) != len(patched.tokens) and not patched.error:
        token = min(len(unpatched.tokens), len(patched.tokens)) + 1
    return Difference(
        request.where, request.prompt.text, common, token, rest(unpatched), rest(patched)
    )


def _is_unclear(place: TokenPair) -> bool:
    """Whether tokens with the same text may be different tokens, as parts of a character are."""
    if place.unpatched == place.patched:
        return False
    chosen = place.unpatched.text
    return place.unpatched.merged or place.patched.merged or not chosen or "\ufffd" in chosen


def _add(
    found: Alignment, request: CompletionRequest, unpatched: Reply, patched: Reply, *, rounded: bool
) -> None:
    for index, pair in enumerate(zip(unpatched.tokens, patched.tokens, strict=False)):
        place = TokenPair(request, unpatched.tokens[:index], *pair)
        if rounded and _is_unclear(place):
            return
        found.places.append(place)
        if place.flipped:
            return
    summaries = {(r.text, r.finish, len(r.tokens), r.error) for r in (unpatched, patched)}
    if len(summaries) == 1 or (unpatched.error and patched.error):
        return
    if unpatched.tokens or patched.tokens or unpatched.error or patched.error:
        found.faults.append(_whole(request, unpatched, patched))
    else:
        found.blind_flips.append(_whole(request, unpatched, patched))


def align(
    requests: Sequence[CompletionRequest],
    first: Sequence[Reply],
    second: Sequence[Reply],
    *,
    rounded: bool,
) -> Alignment:
    """Line up two runs. `rounded` says that the logits have so few bits that near ties swap."""
    found = Alignment()
    for request, unpatched, patched in zip(requests, first, second, strict=True):
        _add(found, request, unpatched, patched, rounded=rounded)
    return found
