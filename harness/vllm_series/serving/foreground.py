"""Running a program of the built environment in place of this process."""

import os
from collections.abc import Mapping, Sequence
from typing import NoReturn

from vllm_series.build import models
from vllm_series.build.runtime import HOST, PRIVATE, Runtime
from vllm_series.system import hints, process
from vllm_series.system.errors import UsageError


def split(args: str) -> list[str]:
    return process.split(args, hints.option("args"))


def words(args: Sequence[str]) -> list[str]:
    """Return arguments that were given as a list, or as text to split."""
    return split(args) if isinstance(args, str) else list(map(str, args))


def execute(runtime: Runtime, command: Sequence[str], outer: Mapping[str, str]) -> NoReturn:
    try:
        os.execvpe(command[0], list(command), runtime.environ(outer))
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None


def serve_command(runtime: Runtime, model: str, args: Sequence[str]) -> list[str]:
    """Return the `vllm serve` command. `args` come last, so that they override our flags."""
    command = [
        runtime.vllm,
        "serve",
        str(models.fetch(models.at_revision(model, args))),
        "--served-model-name",
        model,
    ]
    return [*command, "--host", HOST, *runtime.serve_args, *args]


def serve(runtime: Runtime, model: str, args: Sequence[str]) -> NoReturn:
    """Serve on loopback with usage reports off. A `--host` in `args` moves only the API."""
    execute(runtime, serve_command(runtime, model, args), {**PRIVATE, **os.environ})
