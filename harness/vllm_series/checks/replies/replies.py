"""A reply in a form that can be compared: one value for each place in it."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from vllm_series.checks.replies import probes

# By place, as in "choices/0/text". The place "status" holds the HTTP status.
Flat = dict[str, str | int | float | bool]

STATUS = "HTTP status"
# The places of a streamed reply start with this.
STREAMED = "streamed/"

# Batching moves a float32 log probability by less than this.
_TOLERANCE = 1e-3


def matches(text: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(text, pattern) for pattern in patterns)


def _has_index(items: Sequence[Any]) -> bool:
    return all(isinstance(item, dict) and "index" in item for item in items)


def _joined(old: Any, new: Any, key: str = "") -> Any:
    """Add one event of a stream to what came before it."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {name: _joined(old.get(name), new.get(name), name) for name in old | new}
    if isinstance(old, list) and isinstance(new, list):
        if not _has_index(old + new):
            return old + new
        by_index: dict[int, Any] = {}
        for item in old + new:
            by_index[item["index"]] = _joined(by_index.get(item["index"]), item)
        return [by_index[index] for index in sorted(by_index)]
    if isinstance(old, str) and isinstance(new, str) and key in probes.load().pieces:
        return old + new
    return old if new is None else new


def of_stream(events: Iterable[Any]) -> Any:
    """Put a stream's events together. Events that have a `type` are kept apart by it."""
    whole: Any = {}
    for event in events:
        kind = event.get("type") if isinstance(event, dict) else "last event"
        whole = _joined(whole, {kind: event} if kind else event)
    return whole


def _form(value: Any) -> Any:
    """Return what must stay of a value that differs each time: its type, and an id's prefix."""
    if value in (None, ""):
        return None
    prefix = re.match(r"[a-z]*[g-z][a-z]*[-_]", value) if isinstance(value, str) else None
    return f"{prefix[0] if prefix else ''}<{type(value).__name__}>"


def _places(value: Any, path: str, dropped: Sequence[str]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            if key not in probes.load().steady and matches(key, probes.load().volatile):
                yield from _places(_form(item), f"{path}{key}/", dropped)
            elif not matches(key, dropped):
                yield from _places(item, f"{path}{key}/", dropped)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _places(item, f"{path}{index}/", dropped)
    elif value not in (None, ""):
        yield path.removesuffix("/"), value


def flatten(status: int, body: Any, *, with_cache: bool) -> Flat:
    """Null, empty and absent are all the same, as they are to a client."""
    dropped = [] if with_cache else probes.load().cached
    return {STATUS: status, **dict(_places(body, "", dropped))}


def _same(one: object, other: object) -> bool:
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, rel_tol=_TOLERANCE / 10, abs_tol=_TOLERANCE)
    return one == other


def differing(one: Flat, other: Flat) -> list[str]:
    return [place for place in one | other if not _same(one.get(place), other.get(place))]


def not_adding_up(reply: Flat, route: probes.ApiRoute) -> list[str]:
    """Return the places of a whole reply to which its stream does not add up."""

    def values(pattern: str) -> list[object]:
        wanted = (place for place in reply if place.count("/") == pattern.count("/"))
        return [reply[place] for place in sorted(wanted) if fnmatchcase(place, pattern)]

    if STREAMED + STATUS not in reply:
        return []
    return [
        whole for whole, part in route.adds_up.items() if values(whole) != values(STREAMED + part)
    ]
