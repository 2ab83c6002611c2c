"""`run` and `serve`: commands that take over this process."""

import os
import shlex
from collections.abc import Mapping, Sequence
from typing import NoReturn

from vllm_series.runtime import models
from vllm_series.runtime.runtime import PRIVATE, Runtime
from vllm_series.runtime.server import HOST
from vllm_series.system.errors import UsageError


def split(args: str) -> list[str]:
    """Words as a shell would make them; nothing is expanded or run."""
    try:
        return shlex.split(args)
    except ValueError as error:
        raise UsageError(f"cannot split ARGS into words: {error}") from None


def execute(runtime: Runtime, command: Sequence[str], outer: Mapping[str, str]) -> NoReturn:
    try:
        os.execvpe(command[0], list(command), runtime.environ(outer))
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None


def serve(runtime: Runtime, model: str, args: Sequence[str]) -> NoReturn:
    """Of two flags the later wins, so `args` outrank ours."""
    command = [runtime.vllm, "serve", str(models.fetch(model)), "--served-model-name", model]
    command += ["--host", HOST, *runtime.serve_args, *args]
    public = any(arg.partition("=")[0] == "--host" for arg in args)
    execute(runtime, command, {**({} if public else PRIVATE), **os.environ})
