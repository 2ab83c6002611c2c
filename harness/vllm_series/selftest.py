"""`make test`: the project's own linter, type checker and tests."""

import subprocess
import sys

from . import console
from .errors import SeriesError, UsageError
from .project import INSTALLED, SHIPPED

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
