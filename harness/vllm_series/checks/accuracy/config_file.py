"""What the two kinds of vLLM's threshold files have in common, and their lists."""

import ast
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from vllm_series.checks.accuracy.gsm8k import Questions
from vllm_series.checks.accuracy.named import Named
from vllm_series.system import console, files
from vllm_series.system.errors import SeriesError

MAX_LISTED = 100
# The sections of a YAML list that upstream's test runs on an NVIDIA card.
_SECTIONS = ("common", "cuda")

T = TypeVar("T")


class Tolerance(Enum):
    # A share of the score, either way, as numpy.isclose(value, score) has it.
    AROUND = auto()
    # A share of the expected value, downwards.
    RELATIVE = auto()
    # A difference, downwards.
    ABSOLUTE = auto()


@dataclass(frozen=True)
class Expected:
    """One metric's value in a file, and how far a score may be from it."""

    task: str
    metric: str
    value: float
    tolerance: float
    kind: Tolerance

    def is_met_by(self, score: float) -> bool:
        if self.kind is Tolerance.AROUND:
            return abs(self.value - score) <= 1e-8 + self.tolerance * abs(score)
        if self.kind is Tolerance.RELATIVE:
            return score >= self.value * (1 - self.tolerance)
        return score >= self.value - self.tolerance

    def __str__(self) -> str:
        if self.kind is Tolerance.AROUND:
            return f"{self.value:g}, within {self.tolerance * 100:g}% of the score"
        if self.kind is Tolerance.RELATIVE:
            return f"at least {self.value:g} less {self.tolerance * 100:g}%"
        return f"at least {self.value:g} less {self.tolerance:g}"


@dataclass(frozen=True)
class AccuracyFile:
    path: Path
    model: str
    dataset: Named | Questions
    expected: list[Expected]
    server_args: list[str]
    variables: dict[str, str]
    # The file's keys that upstream's test reads only on ROCm.
    for_rocm: list[str]
    # How long its server may take to start, if the file says.
    start_seconds: float = 0


def keys_read(test: ast.Module) -> dict[str, Any]:
    """Return each key that a test reads, with the default if its source spells one out."""
    keys: dict[str, Any] = {}
    for node in ast.walk(test):
        match node:
            case ast.Subscript(ast.Name("eval_config"), ast.Constant(str(key))):
                keys.setdefault(key, None)
            case ast.Call(
                ast.Attribute(ast.Name("eval_config"), "get"), [ast.Constant(str(key)), *rest]
            ):
                keys[key] = rest[0].value if rest and isinstance(rest[0], ast.Constant) else None
    return keys


def load(path: Path) -> dict[str, Any]:
    try:
        data = yaml.safe_load(files.read_text(path))
    except (yaml.YAMLError, RecursionError) as error:
        raise SeriesError(f"{path} is not YAML: {error}") from None
    if not isinstance(data, dict):
        raise SeriesError(f"{path} must hold keys such as model_name")
    return data


def convert(
    path: Path,
    data: Mapping[str, Any],
    kind: type[T],
    *,
    test: str,
    keys: Mapping[str, Any],
    honoured: Collection[str],
) -> T:
    """Add the defaults of `test`. Refuse a key that it, or the gate, does not read."""
    if unread := [str(key) for key in data if key not in keys]:
        raise SeriesError(
            f"{path} has {console.some(unread)}, which this release's {test} does not read",
            f"It reads {', '.join(sorted(keys))}.",
        )
    if unknown := [key for key in data if key not in honoured]:
        raise SeriesError(f"{path} has {console.some(unknown)}, which the gate cannot honour")
    defaults = {key: value for key, value in keys.items() if value is not None}
    try:
        return msgspec.convert({**defaults, **data}, kind, strict=False)
    except msgspec.ValidationError as error:
        raise SeriesError(f"{path}: {error}") from None


def listed(path: Path) -> list[Path]:
    """Return the files that a list names, or the file itself if it is no list."""
    if not path.is_file():
        raise SeriesError(f"{path} is not a file")
    if path.suffix.lower() == ".txt":
        lines = [line.strip() for line in files.read_text(path).split("\n")]
        names = [line for line in lines if line and not line.startswith("#")]
    elif (data := load(path)) and all(isinstance(v, list | None) for v in data.values()):
        names = [str(name) for section in _SECTIONS for name in data.get(section) or ()]
    else:
        return [path]
    paths = [path.parent / name for name in names]
    if not 1 <= len(paths) <= MAX_LISTED:
        raise SeriesError(f"{path} must list from 1 to {MAX_LISTED} files for this kind of card")
    if missing := [str(one) for one in paths if not one.is_file()]:
        raise SeriesError(f"{path} lists {console.some(missing)}, which does not exist")
    return list(dict.fromkeys(paths))
