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
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from vllm_series.checks.accuracy import config_file, gsm8k_config, tasks
from vllm_series.checks.accuracy.config_file import AccuracyFile, Expected, Tolerance
from vllm_series.checks.accuracy.named import Named
from vllm_series.pins.pin import Pin
from vllm_series.pysource.source import parse_strictly
from vllm_series.series.checkout import base
from vllm_series.system.errors import SeriesError

TEST = ".buildkite/lm-eval-harness/test_lm_eval_correctness.py"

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
        test = parse_strictly(source)
        keys = config_file.keys_read(test)
        tolerance = None
        both_ways = False
        for node in ast.walk(test):
            match node:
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


def _read_one(path: Path, data: dict[str, Any], release: ReleaseTest) -> AccuracyFile:
    if data.get("backend", "vllm") != "vllm":
        raise SeriesError(
            f"{path} has backend: {data['backend']}, which the gate cannot honour",
            "The gate sends text alone, as lm_eval's `vllm` backend does.",
        )
    honoured = (*_File.__struct_fields__, *_FOR_ROCM)
    found = config_file.convert(path, data, _File, test=TEST, keys=release.keys, honoured=honoured)
    kind = Tolerance.AROUND if release.both_ways else Tolerance.RELATIVE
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
            Expected(task.name, metric.name, metric.value, tolerance, kind)
            for task in found.tasks
            for metric in task.metrics
        ],
        server_args=list(_server_args(found, release)),
        variables={name: str(value) for name, value in (found.env_vars or {}).items()},
        for_rocm=[key for key in data if key in _FOR_ROCM],
    )


def read(path: Path, pin: Pin) -> list[AccuracyFile]:
    """Read one file of either kind, or each of those in a list."""

    @cache
    def source_of(name: str) -> bytes:
        if (source := base.repository(pin).read(base.TAG, name)) is None:
            raise SeriesError(f"vLLM {pin.config.version} has no {name}, so it reads no such file")
        return source

    def read_one(one: Path) -> AccuracyFile:
        if gsm8k_config.MARK in (data := config_file.load(one)):
            return gsm8k_config.read(one, data, source_of)
        return _read_one(one, data, ReleaseTest.of(source_of(TEST)))

    return list(map(read_one, config_file.listed(path)))
