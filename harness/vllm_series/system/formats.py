"""Reading and writing the versioned files that users keep."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from vllm_series.system import files
from vllm_series.system.errors import SeriesError

T = TypeVar("T")


# What each pattern means, for an error that a person can read.
_MEANINGS: dict[str, str] = {}


def matching(pattern: str, meaning: str) -> msgspec.Meta:
    """Constrain a string. An error gives the `meaning`, and not the pattern."""
    _MEANINGS[f"`str` matching regex {pattern!r}"] = meaning
    return msgspec.Meta(pattern=pattern)


class Strict(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A table that people write, in which an unknown key is a mistake."""


def load(path: Path, kind: type[T], *, newest: int, limit: int = files.MIB) -> T:
    """Parse a TOML or JSON file whose `format` is at most `newest`."""
    return convert(parse(path, newest=newest, limit=limit), kind, path)


def parse(path: Path, *, newest: int, limit: int = files.MIB) -> Any:
    """Return the file's content as plain tables and lists."""
    text = files.read_text(path, limit)
    try:
        data: Any = tomllib.loads(text) if path.suffix == ".toml" else msgspec.json.decode(text)
        found = data.get("format") if isinstance(data, dict) else None
        if isinstance(found, int) and found > newest:
            raise SeriesError(
                f"{path} has format {found}; this vllm-series reads up to {newest}",
                "Upgrade vllm-series.",
            )
    except (tomllib.TOMLDecodeError, msgspec.MsgspecError) as error:
        raise SeriesError(f"{path}: {error}") from None
    if path.suffix == ".toml":  # A day may be written with or without quotes.
        data = json.loads(json.dumps(data, default=str))
    return data


def convert(data: Any, kind: type[T], path: Path) -> T:
    """Check what `parse` has returned. An error names `path`."""
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        raise SeriesError(f"{path}: {_explain(str(error), data, kind)}") from None


def _explain(error: str, data: Any, kind: type) -> str:
    """Put the names of the tables, and the bad value, into msgspec's message. `data` is spoilt."""
    problem, _, where = error.partition(" - at `")
    at_key = where.startswith("key`")
    where = where.partition("$")[2]
    steps = re.findall(r"\.[^.[`]+|\[[^]]+\]", where) + (["[...]"] if at_key else [])
    node = data
    names = []
    for step in steps:
        key = int(step[1:-1]) if step[1:-1].isdigit() and step[0] == "[" else step[1:]
        if step == "[...]":
            # msgspec does not name the bad key, so add the keys one by one until it fails again.
            rest = dict(node)
            node.clear()
            for key, value in rest.items():
                node[key] = value
                if _error_of(data, kind) == error:
                    break
        names.append(str(key))
        node = node[key]
    for wording, meaning in _MEANINGS.items():
        if wording in problem:
            problem = f"{names[-1] if at_key else node!r} is not {meaning}"
    return f"{problem} - at `{'.'.join(names)}`" if names else problem


def _error_of(data: Any, kind: type) -> str:
    try:
        msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        return str(error)
    return ""


def save(path: Path, value: object) -> None:
    files.write(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n")
