"""vLLM's own accuracy files, such as .buildkite/lm-eval-harness/configs/*.yaml.

Each release's test reads other keys, with other defaults and another rule for the tolerance. So
those are taken from the source of that test, in the release that is being checked.

As in upstream's offline run, the model's own sampling defaults do not apply to the scores.
If a file's limit is too small to decide "no harm", that claim is only reported.
"""

import ast
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import yaml
from msgspec import Meta, Struct

from vllm_series.checks.accuracy import tasks
from vllm_series.checks.accuracy.named import Named
from vllm_series.pysource.source import parse_strictly
from vllm_series.system import console, files
from vllm_series.system.errors import SeriesError

TEST = ".buildkite/lm-eval-harness/test_lm_eval_correctness.py"
MAX_LISTED = 100

# Upstream's test reads these on ROCm alone.
_FOR_ROCM = ("required_gpu_arch", "rocm_safetensors_load_strategy")
_Text = Annotated[str, Meta(min_length=1)]


@dataclass(frozen=True)
class ReleaseTest:
    """How one release's test reads a file."""

    # Each key that it reads, with the default if the test's source spells one out.
    keys: Mapping[str, Any]
    tolerance: float
    # Whether a score that is too high misses too.
    both_ways: bool
    allows_deprecated_quantization: bool

    @classmethod
    def of(cls, source: bytes) -> "ReleaseTest":
        keys: dict[str, Any] = {}
        tolerance = None
        both_ways = False
        for node in ast.walk(parse_strictly(source)):
            match node:
                case ast.Subscript(ast.Name("eval_config"), ast.Constant(str(key))):
                    keys.setdefault(key, None)
                case ast.Call(
                    ast.Attribute(ast.Name("eval_config"), "get"), [ast.Constant(str(key)), *rest]
                ):
                    keys[key] = (
                        rest[0].value if rest and isinstance(rest[0], ast.Constant) else None
                    )
                case ast.Assign([ast.Name("RTOL" | "DEFAULT_RTOL")], ast.Constant(float(value))):
                    tolerance = value
                case ast.Attribute(attr="isclose"):
                    both_ways = True
        if tolerance is None or "model_name" not in keys:
            raise SeriesError(f"cannot tell how this release's {TEST} reads its files")
        return cls(keys, tolerance, both_ways, b"allow_deprecated_quantization" in source)


class _Metric(Struct, forbid_unknown_fields=True):
    name: _Text
    value: float


class _Task(Struct, forbid_unknown_fields=True):
    name: _Text
    metrics: Annotated[list[_Metric], Meta(min_length=1)]


class _File(Struct):
    """The keys that we can honour."""

    model_name: _Text
    tasks: Annotated[list[_Task], Meta(min_length=1)]
    limit: Annotated[float, Meta(gt=0, le=tasks.MAX_SAMPLES)] | None
    num_fewshot: Annotated[int, Meta(ge=0)] | None
    rtol: Annotated[float, Meta(ge=0)] | None = None
    backend: Literal["vllm"] = "vllm"
    batch_size: Annotated[int, Meta(ge=1)] | Literal["auto"] = "auto"
    apply_chat_template: bool = False
    fewshot_as_multiturn: bool = False
    gen_kwargs: str | dict[str, Any] | None = None
    trust_remote_code: bool = False
    enforce_eager: bool | None = None
    max_model_len: int | None = None
    kv_cache_dtype: str | None = None
    moe_backend: str | None = None
    tokenizer_mode: str | None = None
    hf_overrides: dict[str, Any] | None = None
    env_vars: dict[str, str | int | float | bool] | None = None


@dataclass(frozen=True)
class Expected:
    """One metric's value in a file, and how far a score may be from it."""

    task: str
    metric: str
    value: float
    tolerance: float
    both_ways: bool

    def is_met_by(self, score: float) -> bool:
        if self.both_ways:  # As numpy.isclose(value, score) has it.
            return abs(self.value - score) <= 1e-8 + self.tolerance * abs(score)
        return score >= self.value * (1 - self.tolerance)

    def __str__(self) -> str:
        if self.both_ways:
            return f"{self.value:g}, within {self.tolerance * 100:g}% of the score"
        return f"at least {self.value:g} less {self.tolerance * 100:g}%"


@dataclass(frozen=True)
class AccuracyFile:
    path: Path
    model: str
    dataset: Named
    expected: list[Expected]
    server_args: list[str]
    variables: dict[str, str]
    # The file's keys that upstream's test reads only on ROCm.
    for_rocm: list[str]


def _server_args(found: _File, release: ReleaseTest) -> Iterator[str]:
    for key in ("max_model_len", "kv_cache_dtype", "moe_backend", "tokenizer_mode"):
        if (value := getattr(found, key)) is not None:
            yield f"--{key.replace('_', '-')}={value}"
    if found.hf_overrides is not None:
        yield f"--hf-overrides={json.dumps(found.hf_overrides)}"
    if found.enforce_eager is not None:
        yield "--enforce-eager" if found.enforce_eager else "--no-enforce-eager"
    if found.trust_remote_code:
        yield "--trust-remote-code"
    if release.allows_deprecated_quantization:
        yield "--allow-deprecated-quantization"


def _parse(path: Path, text: str, release: ReleaseTest) -> tuple[_File, list[str]]:
    """Return a file's content with the release's defaults, and the keys that the file has."""
    try:
        data = yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError) as error:
        raise SeriesError(f"{path} is not YAML: {error}") from None
    if not isinstance(data, dict):
        raise SeriesError(f"{path} must hold keys such as model_name and tasks")
    if unread := [str(key) for key in data if key not in release.keys]:
        raise SeriesError(
            f"{path} has {console.some(unread)}, which this release's {TEST} does not read",
            f"It reads {', '.join(sorted(release.keys))}.",
        )
    if unknown := [key for key in data if key not in (*_File.__struct_fields__, *_FOR_ROCM)]:
        raise SeriesError(f"{path} has {console.some(unknown)}, which the gate cannot honour")
    if data.get("backend", "vllm") != "vllm":
        raise SeriesError(
            f"{path} has backend: {data['backend']}, which the gate cannot honour",
            "The gate sends text alone, as lm_eval's `vllm` backend does.",
        )
    defaults = {key: value for key, value in release.keys.items() if value is not None}
    try:
        return msgspec.convert(defaults | data, _File, strict=False), list(data)
    except msgspec.ValidationError as error:
        raise SeriesError(f"{path}: {error}") from None


def _read_one(path: Path, release: ReleaseTest) -> AccuracyFile:
    found, keys = _parse(path, files.read_text(path), release)
    tolerance = release.tolerance if found.rtol is None else found.rtol
    options = ("num_fewshot", "apply_chat_template", "fewshot_as_multiturn", "gen_kwargs")
    dataset = Named(
        list(dict.fromkeys(task.name for task in found.tasks)),
        int(found.limit) if found.limit and found.limit >= 1 else found.limit,
        options={key: getattr(found, key) for key in options},
        like_offline=True,
        concurrency=None if found.batch_size == "auto" else found.batch_size,
    )
    return AccuracyFile(
        path,
        found.model_name,
        dataset,
        expected=[
            Expected(task.name, metric.name, metric.value, tolerance, release.both_ways)
            for task in found.tasks
            for metric in task.metrics
        ],
        server_args=list(_server_args(found, release)),
        variables={name: str(value) for name, value in (found.env_vars or {}).items()},
        for_rocm=[key for key in keys if key in _FOR_ROCM],
    )


def _listed(path: Path) -> list[Path]:
    lines = [line.strip() for line in files.read_text(path).split("\n")]
    paths = [path.parent / line for line in lines if line and not line.startswith("#")]
    if not 1 <= len(paths) <= MAX_LISTED:
        raise SeriesError(f"{path} must list from 1 to {MAX_LISTED} files, one on each line")
    if missing := [str(listed) for listed in paths if not listed.is_file()]:
        raise SeriesError(f"{path} lists {console.some(missing)}, which does not exist")
    return list(dict.fromkeys(paths))


def read(path: Path, release: ReleaseTest) -> list[AccuracyFile]:
    """Read one file, or each of those in a list whose name ends in .txt."""
    if not path.is_file():
        raise SeriesError(f"{path} is not a file")
    paths = _listed(path) if path.suffix.lower() == ".txt" else [path]
    return [_read_one(one, release) for one in paths]
