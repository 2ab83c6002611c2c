"""What a difference between two servers' replies to a probe means."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from http import HTTPStatus

from vllm_series.checks.replies import probes, replies
from vllm_series.checks.replies.probes import ProbeRequest
from vllm_series.checks.replies.replies import STATUS, STREAMED, Flat
from vllm_series.engine.report.results import Case, Status
from vllm_series.pins.gate import Gate

_MOST_PLACES = 6


def _skip(question: ProbeRequest, why: str) -> Case:
    return Case(question.name, Status.SKIPPED, detail=why, excused=True)


def _is_refused(question: ProbeRequest, release: Flat) -> bool:
    """Whether the release lacks what the probe asks for, or fails on it."""
    status = release[STATUS]
    if probes.load().probes[question.probe].error and isinstance(status, int):
        return status >= HTTPStatus.INTERNAL_SERVER_ERROR
    return status != HTTPStatus.OK


@dataclass(frozen=True)
class Judge:
    gate: Gate

    def _reasons(self, question: ProbeRequest, place: str) -> list[str]:
        """Return the pin's reasons why a place in a reply may differ."""
        plain = place.removeprefix(STREAMED)
        reasons = [
            one.why
            for one in self.gate.api_differs
            if replies.matches(question.name, one.probes) and replies.matches(plain, one.at)
        ]
        is_output = plain != STATUS and not probes.load().probes[question.probe].error
        if self.gate.outputs_may_differ and is_output:
            reasons.append(self.gate.outputs_may_differ)
        return reasons

    def faults(self, question: ProbeRequest, release: Flat, patched: Flat) -> list[str]:
        """Return a line for each way in which the patched reply is wrong."""
        if _is_refused(question, release):
            return []
        route = probes.load().routes[question.route]
        known = replies.not_adding_up(release, route)
        lines = [
            f"{place} is {patched.get(place)!r}; the release has {release.get(place)!r}"
            for place in replies.differing(release, patched)
            if not self._reasons(question, place)
        ]
        return lines + [
            f"its stream does not add up to the whole reply, at {place}"
            for place in replies.not_adding_up(patched, route)
            if place not in known
        ]

    def without_fault(
        self, question: ProbeRequest, release: Flat, control: Flat, patched: Flat
    ) -> Case:
        """A probe with no fault passes only if it could have shown one."""
        if _is_refused(question, release):
            said = next((v for k, v in release.items() if k.endswith("message")), release[STATUS])
            return _skip(question, f"the release does not serve it: {str(said)[:200]}")
        if places := replies.differing(release, patched):
            reasons = dict.fromkeys(r for place in places for r in self._reasons(question, place))
            return _skip(question, f"it differs, as the pin declares: {'; '.join(reasons)}")
        whole = {place: value for place, value in release.items() if not place.startswith(STREAMED)}
        if not replies.differing(whole, control):
            return _skip(question, "it shows nothing: the release answers the same without it")
        return Case(question.name, Status.PASSED)


def unsteady(question: ProbeRequest) -> Case:
    return _skip(question, "it cannot be compared: the release's own replies to it differ")


def failed(question: ProbeRequest, faults: Sequence[str]) -> Case:
    request = f"POST {probes.load().routes[question.route].path} {json.dumps(question.body)}"
    return Case(
        question.name,
        Status.FAILED,
        detail="\n".join([request, *(f"E {line}" for line in faults[:_MOST_PLACES])]),
    )
