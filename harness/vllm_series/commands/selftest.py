"""The `test` command: the harness's own linters, type checker and tests."""

import os
import subprocess
import sys
from pathlib import Path

from vllm_series.pins.project import INSTALLED, SHIPPED
from vllm_series.system import console
from vllm_series.system.errors import SeriesError, UsageError

_CHECKS = (
    ("ruff", "check", "."),
    ("ruff", "format", "--check", "."),
    ("lint-imports", "--no-cache"),
    ("mypy",),
    ("pytest", "-q", "-n", "auto"),
)


def run() -> None:
    if INSTALLED:
        raise UsageError("the harness's own tests are not installed", "Run `make test` in a clone.")
    failed = []
    env = {**os.environ, "PYTHONPATH": str(SHIPPED / "harness")}
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # The tests start the harness hundreds of times.
    for check in _CHECKS:
        console.say(f"$ {' '.join(check)}")
        program = Path(sys.executable).with_name(check[0])
        if subprocess.run([program, *check[1:]], cwd=SHIPPED, env=env).returncode:
            failed.append(" ".join(check))
    if failed:
        raise SeriesError(f"failed: {', '.join(failed)}")
