"""`make test`: the project's own linter, type checker and tests."""

import subprocess
import sys

from vllm_series.pins.project import INSTALLED, SHIPPED
from vllm_series.system import console
from vllm_series.system.errors import SeriesError, UsageError

_CHECKS = (
    ("ruff", "check", "."),
    ("ruff", "format", "--check", "."),
    ("mypy",),
    ("pytest", "-q", "-n", "auto"),
)


def run() -> None:
    if INSTALLED:
        raise UsageError("the harness's own tests are not installed", "Run `make test` in a clone.")
    failed = []
    for check in _CHECKS:
        console.say(f"$ {' '.join(check)}")
        if subprocess.run([sys.executable, "-m", *check], cwd=SHIPPED).returncode:
            failed.append(" ".join(check))
    if failed:
        raise SeriesError(f"failed: {', '.join(failed)}")
