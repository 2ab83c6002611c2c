"""vLLM's files in tests/evals/gsm8k/configs/, read as the release's own test reads them."""

import ast
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from vllm_series.checks.accuracy import config_file, gsm8k, tasks
from vllm_series.checks.accuracy.config_file import AccuracyFile, Expected, Tolerance
from vllm_series.pysource.source import parse_strictly
from vllm_series.system import process
from vllm_series.system.errors import SeriesError

TEST = "tests/evals/gsm8k/test_gsm8k_correctness.py"
SCRIPT = "tests/evals/gsm8k/gsm8k_eval.py"
# A file of this kind has this key.
MARK = "accuracy_threshold"
_FOR_ROCM = ("rocm_request_timeout_seconds",)
# The default of aiohttp, with which upstream's script sends its requests.
_CONCURRENCY = 100


class _File(Struct):
    """The keys that we can honour."""

    model_name: Annotated[str, Meta(min_length=1)]
    accuracy_threshold: float
    num_questions: Annotated[int, Meta(ge=1, le=tasks.MAX_SAMPLES)]
    num_fewshot: Annotated[int, Meta(ge=0)]
    server_args: str | None = None
    env: dict[str, str | int | float | bool] | None = None
    tolerance: Annotated[float, Meta(ge=0)] | None = None
    max_tokens: Annotated[int, Meta(ge=1)] = 256
    temperature: float | None = 0.0
    seed: int | None = 42
    gen_prefix: str = ""
    use_chat_completions: bool = False
    max_concurrency: Annotated[int, Meta(ge=1)] | None = None
    startup_max_wait_seconds: float = 0
    # The gate waits longer than any file asks.
    request_timeout_seconds: float = 0


def _stop_strings(script: ast.Module, function: str) -> list[str] | None:
    for node in ast.walk(script):
        match node:
            case ast.Call(ast.Name(name), keywords=keywords) if name == function:
                for keyword in keywords:
                    if keyword.arg == "stop":
                        return list(ast.literal_eval(keyword.value))
    return None


def _usual_args(test: ast.Module) -> list[str]:
    """Return the flags that the test adds to those of every file."""
    return [
        part.value
        for node in ast.walk(test)
        if isinstance(node, ast.Call) and ast.unparse(node.func).startswith("server_args.")
        for part in ast.walk(node)
        if isinstance(part, ast.Constant) and isinstance(part.value, str)
    ]


def _tolerance(test: ast.Module) -> float | None:
    for node in test.body:
        match node:
            case ast.Assign([ast.Name("TOL")], ast.Constant(float(value))):
                return value
    return None


def read(path: Path, data: dict[str, Any], source_of: Callable[[str], bytes]) -> AccuracyFile:
    test, script = (parse_strictly(source_of(name)) for name in (TEST, SCRIPT))
    keys = config_file.keys_read(test)
    honoured = (*_File.__struct_fields__, *_FOR_ROCM)
    found = config_file.convert(path, data, _File, test=TEST, keys=keys, honoured=honoured)
    tolerance = _tolerance(test) if found.tolerance is None else found.tolerance
    if tolerance is None or "server_args" not in keys:
        raise SeriesError(f"cannot tell how this release's {TEST} reads its files")
    sender = "call_vllm_chat_api" if found.use_chat_completions else "call_vllm_api"
    fields = {
        "max_tokens": found.max_tokens,
        "temperature": found.temperature,
        "seed": found.seed,
        "stop": _stop_strings(script, sender),
    }
    questions = gsm8k.Questions(
        found.num_questions,
        found.num_fewshot,
        {name: value for name, value in fields.items() if value is not None},
        as_chat=found.use_chat_completions,
        prefix=found.gen_prefix,
        concurrency=found.max_concurrency or _CONCURRENCY,
    )
    variables = {name: str(value) for name, value in (found.env or {}).items()}
    if found.startup_max_wait_seconds:
        variables["VLLM_ENGINE_READY_TIMEOUT_S"] = str(int(found.startup_max_wait_seconds))
    threshold = found.accuracy_threshold
    return AccuracyFile(
        path,
        found.model_name,
        questions,
        [Expected(gsm8k.NAME, gsm8k.METRIC, threshold, tolerance, Tolerance.ABSOLUTE)],
        [*process.split(found.server_args or "", f"server_args of {path}"), *_usual_args(test)],
        variables,
        [key for key in data if key in _FOR_ROCM],
        found.startup_max_wait_seconds,
    )
