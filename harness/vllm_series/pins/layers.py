"""Settings in layers: a pin's own tables lie over those of the pin that it follows.

These functions work on plain tables, and on tomlkit's, which keep their comments.
"""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

Table = MutableMapping[str, Any]

# What says which release a pin is, and what it follows, is never taken from another pin.
OWN_KEYS = ("format", "version", "follows", "without", "sdist", "wheel", "git")


def lay_over(under: Table, over: Mapping[str, Any]) -> Table:
    """Change `under`, and return it. Tables are merged; any other value is replaced."""
    for key, value in over.items():
        if isinstance(value, Mapping) and isinstance(under.get(key), Mapping):
            lay_over(under[key], value)
        else:
            under[key] = value
    return under


def following(leader: Table, own: Mapping[str, Any]) -> Table:
    """Turn the settings of `leader` into the whole settings of a pin that follows it."""
    for key in OWN_KEYS:
        if key not in own:
            leader.pop(key, None)
    for name in ("sdist", "wheel", "git"):
        for key in set(leader.get(name, ())) - set(own.get(name, ())):
            del leader[name][key]
    for *path, last in own.get("without", ()):
        table = leader
        for key in path:
            table = table.get(key, {})
        if not isinstance(table, list):
            table.pop(last, None)
        elif last in table:
            table.remove(last)
    return lay_over(leader, {k: v for k, v in own.items() if k not in ("follows", "without")})


def _left_out(theirs: object, ours: object) -> list[str]:
    """Return the few names that a list lacks, if it is otherwise the leader's list."""
    if not (isinstance(theirs, list) and isinstance(ours, list)):
        return []
    lacking = [name for name in theirs if isinstance(name, str) and name not in ours]
    is_rest = [name for name in theirs if name not in lacking] == ours
    return lacking if is_rest and len(lacking) < len(ours) else []


def _differing(leader: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    found = {}
    for key, value in own.items():
        if isinstance(value, Mapping) and isinstance(leader.get(key), Mapping):
            if inner := _differing(leader[key], value):
                found[key] = inner
        elif key not in leader or (leader[key] != value and not _left_out(leader[key], value)):
            found[key] = value
    return found


def _lacking(leader: Mapping[str, Any], own: Mapping[str, Any]) -> Iterator[list[str]]:
    for key, value in leader.items():
        if key not in own:
            yield [key]
        elif isinstance(value, Mapping) and isinstance(own[key], Mapping):
            yield from ([key, *path] for path in _lacking(value, own[key]))
        else:
            yield from ([key, name] for name in _left_out(value, own[key]))


def difference(leader: Mapping[str, Any], whole: Mapping[str, Any]) -> dict[str, Any]:
    """Return what a follower must store so that `following` gives it the settings `whole`."""
    theirs, ours = ({k: v for k, v in t.items() if k not in OWN_KEYS} for t in (leader, whole))
    own = {key: whole[key] for key in OWN_KEYS if key in whole}
    without = list(_lacking(theirs, ours))
    return own | ({"without": without} if without else {}) | _differing(theirs, ours)
