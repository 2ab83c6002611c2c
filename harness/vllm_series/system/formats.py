"""Reading and writing the versioned files that users keep."""

import tomllib
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from vllm_series.system import files
from vllm_series.system.errors import SeriesError

T = TypeVar("T")


class Strict(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A table that people write, in which an unknown key is a mistake."""


def load(path: Path, kind: type[T], *, newest: int, limit: int = files.MIB) -> T:
    """Parse a TOML or JSON file whose `format` is at most `newest`."""
    text = files.read_text(path, limit)
    try:
        data: Any = tomllib.loads(text) if path.suffix == ".toml" else msgspec.json.decode(text)
        found = data.get("format") if isinstance(data, dict) else None
        if isinstance(found, int) and found > newest:
            raise SeriesError(
                f"{path} has format {found}; this vllm-series reads up to {newest}",
                "Upgrade vllm-series.",
            )
        return msgspec.convert(data, kind)
    except (tomllib.TOMLDecodeError, msgspec.MsgspecError) as error:
        raise SeriesError(f"{path}: {error}".replace("`$.", "`")) from None


def save(path: Path, value: object) -> None:
    files.write(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n")
