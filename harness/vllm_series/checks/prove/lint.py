"""Upstream's linters, at the versions in the pin's lint environment."""

from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

from vllm_series.build import environment
from vllm_series.engine.report.results import Case, Status
from vllm_series.pins.pin import Pin
from vllm_series.system import process


def prepare(pin: Pin, tree: Path | None = None) -> Path | None:
    return environment.ensure(pin, "lint", tree) if pin.config.linters else None


def run(pin: Pin, tree: Path, paths: Sequence[str]) -> list[Case]:
    """Lint `paths`, a patch's files. Return one case for each linter that applies to any."""
    folder = prepare(pin, tree)
    cases = []
    for name, linter in pin.config.linters.items():
        chosen = [
            path
            for path in paths
            if (tree / path).is_file()
            and any(fnmatch(path, pattern) for pattern in linter.files)
            and not any(fnmatch(path, pattern) for pattern in linter.exclude)
        ]
        if chosen and linter.script and not (tree / linter.script).is_file():
            cases.append(Case(name, Status.SKIPPED, detail=f"the tree has no {linter.script}"))
        elif chosen and folder:
            env = environment.activated(folder)
            done = process.run([*linter.command, *chosen], cwd=tree, env=env, check=False)
            output = (done.stdout + done.stderr).decode(errors="replace")
            cases.append(
                Case(name, Status.FAILED if done.returncode else Status.PASSED, detail=output)
            )
    return cases
