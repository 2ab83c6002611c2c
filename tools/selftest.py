"""The `test` command: the harness's own linters, type checker and tests."""

import os
import subprocess
import sys
from pathlib import Path

from vllm_series.pins.shipped import SHIPPED
from vllm_series.system import console, process
from vllm_series.system.errors import SeriesError, UsageError

_LINTERS = [
    ("ruff", "check", "."),
    ("ruff", "format", "--check", "."),
    ("lint-imports", "--no-cache"),
]
_TESTS = SHIPPED / "tests" / "harness"


def _checks(only: str | None, *, quick: bool) -> list[tuple[str, ...]]:
    tests: tuple[str, ...] = ("pytest", "-q", "-n", str(process.cores() + 1), "--dist=worksteal")
    if quick:
        tests += ("-m", "not slow")
    if only is None:
        return [*_LINTERS, tests] if quick else [*_LINTERS, ("mypy",), tests]
    if only == "walk":  # It builds vLLM, so it runs only when it is named.
        return [("pytest", "-q", str(SHIPPED / "tests" / "test_walk.py"))]
    folders = sorted({path.parent.name for path in _TESTS.glob("*/test_*.py")})
    if only not in folders:
        raise UsageError(
            f"there is no folder of tests {only!r}", f"Choose among: {', '.join(folders)}, walk."
        )
    return [(*tests, str(_TESTS / only))]


def run(only: str | None = None, *, quick: bool = False) -> None:
    failed = []
    env = {**os.environ, "PYTHONPATH": str(SHIPPED / "harness")}
    env.pop("PYTHONDONTWRITEBYTECODE", None)  # The tests start the harness hundreds of times.
    for check in _checks(only, quick=quick):
        console.say(f"$ {' '.join(check)}")
        program = Path(sys.executable).with_name(check[0])
        if subprocess.run([program, *check[1:]], cwd=SHIPPED, env=env).returncode:
            failed.append(" ".join(check))
    if failed:
        raise SeriesError(f"failed: {', '.join(failed)}")
