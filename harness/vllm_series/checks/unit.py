"""Unit tests in vLLM's own tree: the patches' own, and those of upstream's that a pin names."""

import ast
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path

from vllm_series.checks import pytest_run
from vllm_series.checks.pytest_run import belongs_to
from vllm_series.pins.pin import Pin
from vllm_series.report.results import Case, Status
from vllm_series.runtime.runtime import Runtime
from vllm_series.system import process
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import Git


def _functions(body: Sequence[ast.stmt], prefix: str) -> Iterator[tuple[str, str]]:
    for node in body:
        if isinstance(node, ast.ClassDef):
            yield from _functions(node.body, f"{prefix}::{node.name}")
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name[:4] == "test":
            yield f"{prefix}::{node.name}", ast.dump(node)


def _tests_in(repo: Git, revision: str, path: str) -> dict[str, str]:
    try:
        return dict(_functions(ast.parse(repo.read(revision, path) or b"").body, path))
    except SyntaxError as error:
        raise SeriesError(f"{path}, line {error.lineno}: {error.msg}") from None


def own_tests(repo: Git, old: str, new: str) -> list[str]:
    """The test functions that `new` adds or changes. Layout and comments are no change."""
    found = []
    for path in repo.changed(old, new):
        if path.startswith("tests/") and fnmatch(Path(path).name, "test_*.py"):
            before = _tests_in(repo, old, path)
            found += [n for n, code in _tests_in(repo, new, path).items() if before.get(n) != code]
    return found


def _outermost(names: Sequence[str]) -> list[str]:
    """Each name once, less those within another, which would otherwise run twice."""
    unique = dict.fromkeys(names)
    return [n for n in unique if not any(belongs_to(n, other) for other in unique if other != n)]


def run(
    pin: Pin, runtime: Runtime, tests: Sequence[str], log: Path, *, gpu: bool = False
) -> list[Case]:
    """Run `tests`. Those that the pin says cannot run here come back as skipped."""
    unit = pin.config.unit
    barred = unit.unavailable | ({} if gpu else dict.fromkeys(unit.gpu, "needs a GPU"))
    skipped = [
        Case(max(name, test, key=len), Status.SKIPPED, detail=f"not run: {reason}")
        for name, reason in barred.items()
        for test in tests
        if belongs_to(name, test) or belongs_to(test, name)
    ]
    wanted = [t for t in _outermost(tests) if not any(belongs_to(t, name) for name in barred)]
    skipped = list({case.id: case for case in skipped}.values())
    if not wanted:
        return skipped
    tree, env = Path(runtime.tree), runtime.test_environ()
    args = [*(str(tree / test) for test in wanted), *(f"--deselect={case.id}" for case in skipped)]
    return (
        pytest_run.run(runtime.python, args, log, root=tree, cwd=tree / unit.folder, env=env)
        + skipped
    )


def run_shared_out(pin: Pin, runtime: Runtime, tests: Sequence[str], logs: Path) -> list[Case]:
    """As `run`, with the files dealt out among as many processes as there is room for."""
    paths = _outermost(sorted(test.partition("::")[0] for test in tests))
    workers = max(1, min(runtime.capacity(), len(paths)))

    def share(index: int) -> list[Case]:
        own = [t for t in tests if any(belongs_to(t, path) for path in paths[index::workers])]
        return run(pin, runtime, own, logs / f"pytest-{index}.log")

    return [case for cases in process.in_parallel(share, range(workers), workers) for case in cases]
