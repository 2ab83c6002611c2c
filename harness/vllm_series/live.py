"""All that a live test needs of the harness. docs/live-tests.md describes it, and it stays put."""

import os
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from vllm_series.audit import routes
from vllm_series.audit.run import run as audit
from vllm_series.build import gpu, models
from vllm_series.build.models import variant as model_variant
from vllm_series.build.runtime import HOST
from vllm_series.checks.live.target import VARIABLE, Target
from vllm_series.checks.replies import probes
from vllm_series.serving.server import MODEL_NAME, ServerError, free_port
from vllm_series.serving.server import start as start_server
from vllm_series.system.errors import UsageError
from vllm_series.system.files import write as write_file
from vllm_series.system.process import CommandError, read_log, spawn

__all__ = [
    "HOST",
    "MODEL_NAME",
    "CommandError",
    "ServerError",
    "audit",
    "fetch_model",
    "free_port",
    "gpu_count",
    "model_variant",
    "read_log",
    "routes",
    "spawn",
    "start_server",
    "target",
    "unprobed_fields",
    "write_file",
]


@cache
def target() -> Target:
    """Return what the tests are pointed at."""
    if VARIABLE not in os.environ:
        raise UsageError("the live tests are run by `make check`")
    return msgspec.json.decode(os.environ[VARIABLE], type=Target)


def fetch_model(name: str) -> Path:
    return models.fetch(target().models.get(name, name))


def gpu_count() -> int:
    return len(gpu.visible())


def unprobed_fields(openapi: dict[str, Any]) -> list[str]:
    """Return each request field of a server's schema that no probe tests, and none excuses."""
    schema = probes.Schema(openapi)
    if not any(
        schema.has(route) and schema.fields(route) for route in probes.load().routes.values()
    ):
        raise ValueError("the schema has no field of any route that is probed")
    return probes.unprobed(schema)
