"""How two releases answer the same requests, with a difference that many share told once."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus

from vllm_series.changes.change import Change, How, Kind
from vllm_series.checks.replies import probes
from vllm_series.checks.replies.probes import ProbeRequest
from vllm_series.checks.replies.replies import STATUS, STREAMED, Flat
from vllm_series.checks.replies.servers import Baseline
from vllm_series.system import console

# Two versions of torch round a float32 log probability differently, by less than this.
_ROUNDING = 0.01
# The places that hold what the model wrote.
_WRITTEN = re.compile(r"(^|/)(text|content|delta|arguments|token_ids/\*|reasoning\w*)$")
# The places whose keys are tokens, and not the names of fields.
_BY_TOKEN = re.compile(r"((?<!content/\*/)top_logprobs/\*|prompt_logprobs/\*)/.*")


def _general(place: str) -> str:
    """Return a place without its positions in lists, as in "choices/*/text"."""
    numbered = re.sub(r"(?<![^/])\d+(?![^/])", "*", place.removeprefix(STREAMED))
    return _BY_TOKEN.sub(r"\1", numbered)


def _same(old: object, new: object) -> bool:
    if isinstance(old, float) and isinstance(new, float):
        return math.isclose(old, new, rel_tol=_ROUNDING, abs_tol=_ROUNDING)
    return old == new


def _differing(old: Flat, new: Flat) -> list[str]:
    return [place for place in old | new if not _same(old.get(place), new.get(place))]


def _whole(reply: Flat) -> Flat:
    return {place: value for place, value in reply.items() if not place.startswith(STREAMED)}


@dataclass(frozen=True)
class _Finding:
    kind: Kind
    name: str
    how: How
    # The place that shows it.
    place: str
    detail: str = ""


def _lost_effect(question: ProbeRequest, old: Baseline, new: Baseline) -> bool:
    """Whether the fields that it tests changed the reply before, and no longer do."""
    had, has = (
        _differing(_whole(side.replies[question.name]), side.controls[question.name])
        for side in (old, new)
    )
    return bool(had) and not has


def _is_sampled(question: ProbeRequest) -> bool:
    body = question.body | question.body.get(probes.load().routes[question.route].nested, {})
    return bool(body.get("temperature", 1))


def _findings(question: ProbeRequest, old: Baseline, new: Baseline) -> Iterator[_Finding]:
    before, after = old.replies[question.name], new.replies[question.name]
    probe = probes.load().probes[question.probe]
    if not (places := _differing(before, after)):
        return
    for status in (place for place in places if place.endswith(STATUS)):
        now_served = after.get(status) == HTTPStatus.OK and not probe.error
        name = f"{STATUS} {before.get(status)} is now {after.get(status)}"
        yield _Finding(Kind.REPLY, name, How.ADDED if now_served else How.CHANGED, status)
        return
    written = [p for p in places if _WRITTEN.search(_general(p)) and p in before and p in after]
    if before[STATUS] == HTTPStatus.OK and _lost_effect(question, old, new):
        name = ", ".join(probe.fields)
        detail = "it is still accepted, and no longer has any effect"
        yield _Finding(Kind.FIELD, name, How.CHANGED, (written or places)[0], detail)
        return
    if written:  # All else may differ for that reason alone.
        name = (
            "the text of sampled replies" if _is_sampled(question) else "the text of greedy replies"
        )
        yield _Finding(Kind.OUTPUT, name, How.CHANGED, written[0])
        return
    had, has = ({_general(place) for place in reply} for reply in (before, after))
    for place in places:
        name = _general(place)
        how = How.CHANGED
        if name not in had & has:
            how = How.REMOVED if name in had else How.ADDED
        yield _Finding(Kind.REPLY, name, how, place)


def differing(old: Baseline, new: Baseline) -> list[ProbeRequest]:
    asked = (one for one in old.questions if one.name in new.replies)
    return [one for one in asked if any(_findings(one, old, new))]


def unsteady(first: Baseline, again: Mapping[str, Flat]) -> set[str]:
    """Return the probes to which one release's own two servers answer differently."""
    return {name for name, reply in again.items() if _differing(first.replies[name], reply)}


def compare(old: Baseline, new: Baseline, questions: Sequence[ProbeRequest]) -> list[Change]:
    groups: dict[tuple[Kind, str, How], dict[str, tuple[ProbeRequest, _Finding]]] = defaultdict(
        dict
    )
    for question in questions:
        for one in _findings(question, old, new):
            groups[one.kind, one.name, one.how].setdefault(question.name, (question, one))
    found = []
    for key, by_probe in groups.items():
        question, one = min(by_probe.values(), key=lambda pair: len(json.dumps(pair[0].body)))
        path = probes.load().routes[question.route].path
        values = (side.replies[question.name].get(one.place) for side in (old, new))
        shown = [("nothing" if value is None else json.dumps(value))[:300] for value in values]
        seen = f"{console.count(len(by_probe), 'probe')}: {console.some(list(by_probe), 3)}"
        example = [
            f"POST {path} {json.dumps(question.body)[:400]}",
            f"{one.place} was {shown[0]}",
            f"{one.place} is {shown[1]}",
        ]
        found.append(Change(*key, "; ".join(filter(None, (one.detail, seen))), example))
    return found
