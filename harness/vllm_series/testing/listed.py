"""Unit tests in vLLM's own tree: the patches' own, and those of upstream's that a pin names."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from vllm_series import injected
from vllm_series.build.runtime import Runtime
from vllm_series.engine.report.results import Case, Status, failures
from vllm_series.pins.pin import Pin
from vllm_series.system import process, slots
from vllm_series.testing import pytest_run
from vllm_series.testing.pytest_run import belongs_to

PLUGINS = injected.FOLDER / "pytest_plugins"


def _outermost(names: Sequence[str]) -> list[str]:
    """Return each name once, less those within another, which would otherwise run twice."""
    unique = dict.fromkeys(names)
    return [n for n in unique if not any(belongs_to(n, other) for other in unique if other != n)]


def _pytest(
    pin: Pin,
    runtime: Runtime,
    tests: Sequence[str],
    log: Path,
    options: Sequence[str],
    timeout: float | None = None,
) -> tuple[list[Case], list[str]]:
    """Return the results, and the ids of the tests that pytest collected."""
    tree = Path(runtime.tree)
    env = runtime.with_plugin(PLUGINS).test_environ()
    listing = log.with_suffix(".json")
    listing.unlink(missing_ok=True)
    args = [
        "-p",
        "series_selection",
        "-p",
        "series_light_cleanup",
        f"--series-collected={listing}",
        *options,
    ]
    args.append("--continue-on-collection-errors")
    args += [str(tree / test) for test in tests]
    folder = tree / pin.config.unit.folder
    cases = pytest_run.run(
        runtime.python, args, log, root=tree, cwd=folder, env=env, timeout=timeout
    )
    return cases, json.loads(listing.read_text()) if listing.exists() else []


def run(
    pin: Pin,
    runtime: Runtime,
    tests: Sequence[str],
    log: Path,
    *,
    gpu: bool = False,
    ruled_out: Mapping[str, str] | None = None,
    options: Sequence[str] = (),
    timeout: float | None = None,
) -> list[Case]:
    """Run `tests`. Those that the pin or `ruled_out` say cannot run here come back as skipped.

    A name that stands for no test is a failure, and so is a test that pytest never got to.
    """
    unit = pin.config.unit
    barred = {**unit.unavailable, **({} if gpu else dict.fromkeys(unit.gpu, "needs a GPU"))}
    barred = {name.rstrip("/"): reason for name, reason in {**barred, **(ruled_out or {})}.items()}
    tests = [test.rstrip("/") for test in tests]
    left_out = {
        max(name, test, key=len): reason
        for name, reason in barred.items()
        for test in tests
        if belongs_to(name, test) or belongs_to(test, name)
    }
    skipped = [
        Case(n, Status.SKIPPED, 0, f"not run: {r}", excused=True) for n, r in left_out.items()
    ]
    wanted = [t for t in _outermost(tests) if not any(belongs_to(t, name) for name in barred)]
    if not wanted:
        return skipped
    options = [*options, *(f"--series-leave-out={name}" for name in left_out)]
    cases, collected = _pytest(pin, runtime, wanted, log, options, timeout)
    if not failures(cases):
        ran = [case.id for case in (*cases, *skipped)]
        never = set(collected) - set(ran)
        # A module that skips itself is one case, which stands for all the tests in it.
        never |= {t for t in wanted if not any(belongs_to(n, t) or belongs_to(t, n) for n in ran)}
        cases += [
            Case(name, Status.FAILED, detail="pytest did not run it") for name in sorted(never)
        ]
    return cases + skipped


def run_shared_out(
    pin: Pin, runtime: Runtime, tests: Sequence[str], logs: Path, *, beside: int = 0
) -> list[Case]:
    """Do as `run` does, with the files dealt out among as many processes as there is room for.

    Room is left for `beside` others. One process too many would only import vLLM once more.
    """
    paths = _outermost(sorted(test.partition("::")[0].rstrip("/") for test in tests))
    workers = max(1, min(runtime.capacity() - beside, len(paths)))

    def share(index: int) -> list[Case]:
        own = [t for t in tests if any(belongs_to(t, path) for path in paths[index::workers])]
        with slots.take(runtime.slots):
            return run(pin, runtime, own, logs / f"pytest-{index}.log")

    return [case for cases in process.in_parallel(share, range(workers), workers) for case in cases]


def collect(pin: Pin, runtime: Runtime, test: str, log: Path) -> Case:
    """Import and collect a test without running it, which is all that a rehearsal can do."""
    cases, collected = _pytest(pin, runtime, [test], log, ["--collect-only"])
    if failed := failures(cases):
        return failed[0]
    if not collected:
        return Case(test, Status.FAILED, detail="it holds no test")
    detail = f"not run: needs a GPU; its {len(collected)} tests import and are collected"
    return Case(test, Status.SKIPPED, detail=detail, excused=True)


def unexcused_skips(cases: Sequence[Case], own: Sequence[str]) -> list[Case]:
    """Return those of a patch's `own` tests that skipped themselves, with no reason in the pin."""
    return [
        case
        for case in cases
        if case.outcome == Status.SKIPPED
        and not case.excused
        and any(belongs_to(case.id, test) or belongs_to(test, case.id) for test in own)
    ]
