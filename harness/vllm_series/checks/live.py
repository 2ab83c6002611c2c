"""The black-box tests in tests/live, against servers of a built tree."""

import os
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from vllm_series.checks import live_suite, pytest_run, saved
from vllm_series.pins.pin import Live
from vllm_series.pins.project import Project
from vllm_series.report.results import Case, Status, failures
from vllm_series.runtime import environment, models
from vllm_series.runtime.runtime import Runtime
from vllm_series.runtime.warm.start import Pool
from vllm_series.system import files

VARIABLE = "SERIES_LIVE_TARGET"
SMOKE = "test_smoke.py"

_KILLED = re.compile(
    r"exited with status -\d|was not up after|No space left|Address already in use"
)


class Target(msgspec.Struct, frozen=True):
    """What the live tests are pointed at; they find it as JSON in `VARIABLE`."""

    runtime: Runtime
    live: Live
    model: str
    logs: str


def _pytest(
    project: Project, target: Target, cases: Sequence[str], *, shipped_only: bool = False
) -> list[Case]:
    if not cases:
        return []
    env = environment.inherited() | environment.without_proxy(os.environ)
    env[VARIABLE] = msgspec.json.encode(target).decode()
    with tempfile.TemporaryDirectory(prefix="vllm-series-") as folder:
        suite, log = Path(folder), Path(target.logs, "pytest.log")
        args = ["-c", str(suite / "pytest.ini"), "-p", "vllm_series.checks.live_slots"]
        args += live_suite.assemble(project, suite, shipped_only=shipped_only)
        args += [f"-n{target.runtime.capacity()}", "--dist=loadgroup", *cases]
        env["PYTHONPATH"] = f"{Path(__file__).resolve().parents[2]}{os.pathsep}{suite}"
        return pytest_run.run(sys.executable, args, log, root=suite, cwd=suite, env=env)


def run(
    project: Project,
    runtime: Runtime,
    cases: Sequence[str],
    logs: Path,
    variables: Mapping[str, str] | None = None,
    traits: Sequence[str] = (),
) -> list[Case]:
    """Run `cases`, which are pytest ids within tests/live. `traits` are added to the pin's."""
    if not cases:
        return []
    settings = project.pin.config.live
    settings = replace(settings, traits=[*settings.traits, *traits])
    runtime = runtime.with_variables(variables)
    target = Target(runtime, settings, str(models.fetch(project.model)), str(logs))
    newer = live_suite.newer_than_copy(project, cases)
    found = _pytest(project, target, [case for case in cases if case not in newer])
    elsewhere = replace(target, logs=str(logs / "shipped"))
    found += _pytest(project, elsewhere, newer, shipped_only=True)
    # xdist appends @group to each id, and finishes them in no fixed order.
    named = [replace(case, id=re.sub(r"@[\w-]+$", "", case.id)) for case in found]
    rank = {case.partition("::")[0]: index for index, case in enumerate(cases)}
    return sorted(named, key=lambda case: (rank.get(case.id.partition("::")[0], -1), case.id))


def inputs(project: Project, runtime: Runtime, cases: Sequence[str], traits: Sequence[str]) -> str:
    """Return a key for all that decides the results of `run`, apart from the tree."""
    names = [project.model, *project.pin.config.live.models] if cases else []
    return files.digest(
        saved.setting(project.pin, runtime),
        live_suite.key(project),
        *(saved.model(models.fetch(name)) for name in names),
        repr((list(cases), list(traits))),
    )


def on_release(
    project: Project,
    runtime: Runtime,
    cases: Sequence[str],
    logs: Path,
    store: saved.Store,
    traits: Sequence[str] = (),
    pool: Pool | None = None,
) -> tuple[list[Case], str]:
    """Run `cases` on the unpatched release, or reuse an earlier run and give its date too."""

    def ran_properly(found: list[Case]) -> bool:
        """Cases are meant to fail here, but not pytest, the smoke test or a killed server."""
        broken = (
            case.id.startswith((SMOKE, pytest_run.WHOLE_RUN)) or _KILLED.search(case.detail)
            for case in failures(found)
        )
        return any(case.outcome == Status.PASSED for case in found) and not any(broken)

    return store.get(
        "unpatched-live",
        inputs(project, runtime, cases, traits),
        list[Case],
        lambda: run(
            project, pool.runtime(runtime) if pool else runtime, cases, logs, traits=traits
        ),
        worth_keeping=ran_properly,
    )


def run_unpatched(
    project: Project,
    runtime: Runtime,
    cases: Sequence[str],
    logs: Path,
    variables: Mapping[str, str] | None = None,
) -> list[Case]:
    """Do as `run` does, for the unpatched release, whose results are saved and reused."""
    return on_release(project, runtime.with_variables(variables), cases, logs, saved.Store())[0]
