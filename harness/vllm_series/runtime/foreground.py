"""Running a program of the built environment in place of this process."""

import os
import shlex
from collections.abc import Mapping, Sequence
from typing import NoReturn

from vllm_series.runtime import models
from vllm_series.runtime.runtime import PRIVATE, Runtime
from vllm_series.runtime.server import HOST
from vllm_series.system import hints
from vllm_series.system.errors import UsageError


def split(args: str) -> list[str]:
    """Split `args` into words as a shell would. Nothing is expanded or run."""
    try:
        return shlex.split(args)
    except ValueError as error:
        raise UsageError(f"cannot split {hints.option('args')} into words: {error}") from None


def execute(runtime: Runtime, command: Sequence[str], outer: Mapping[str, str]) -> NoReturn:
    try:
        os.execvpe(command[0], list(command), runtime.environ(outer))
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None


def serve_command(runtime: Runtime, model: str, args: Sequence[str]) -> list[str]:
    """Return the `vllm serve` command. `args` come last, so that they override our flags."""
    command = [runtime.vllm, "serve", str(models.fetch(model)), "--served-model-name", model]
    return [*command, "--host", HOST, *runtime.serve_args, *args]


def serve(runtime: Runtime, model: str, args: Sequence[str]) -> NoReturn:
    """Serve on loopback with usage reports off, unless `args` name a host."""
    public = any(arg.partition("=")[0] == "--host" for arg in args)
    outer = {**({} if public else PRIVATE), **os.environ}
    execute(runtime, serve_command(runtime, model, args), outer)
