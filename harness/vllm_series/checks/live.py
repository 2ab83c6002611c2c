"""The black-box tests in tests/live, against servers of a built tree."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from vllm_series.checks import pytest_run
from vllm_series.pins.pin import Live
from vllm_series.pins.project import Project
from vllm_series.report.results import Case, Status
from vllm_series.runtime import models
from vllm_series.runtime.runtime import Runtime
from vllm_series.system import cache, files, formats

VARIABLE = "SERIES_LIVE_TARGET"
SMOKE = "test_smoke.py"


class Target(msgspec.Struct, frozen=True):
    """What the live tests are pointed at; they find it as JSON in `VARIABLE`."""

    runtime: Runtime
    live: Live
    model: str
    logs: str


def run(
    project: Project,
    runtime: Runtime,
    cases: Sequence[str],
    logs: Path,
    variables: Mapping[str, str] | None = None,
) -> list[Case]:
    """Run `cases`, which are pytest ids within tests/live."""
    if not cases:
        return []
    runtime = replace(runtime, variables={**runtime.variables, **(variables or {})})
    target = Target(runtime, project.pin.config.live, str(models.fetch(project.model)), str(logs))
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    env[VARIABLE] = msgspec.json.encode(target).decode()
    env["PYTHONPATH"] = str(Path(__file__).resolve().parents[2])
    env["no_proxy"] = runtime.test_environ()["no_proxy"]
    suite = project.resource("tests/live")
    args = ["-c", str(suite / "pytest.ini"), f"-n{runtime.capacity()}", "--dist=loadgroup", *cases]
    found = pytest_run.run(
        sys.executable, args, logs / "pytest.log", root=suite, cwd=suite, env=env
    )
    # xdist appends @group to each id, and finishes them in no fixed order.
    named = [replace(case, id=re.sub(r"@[\w-]+$", "", case.id)) for case in found]
    files_in_order = [case.partition("::")[0] for case in cases]
    rank = {name: index for index, name in enumerate(files_in_order)}
    return sorted(named, key=lambda case: (rank.get(case.id.partition("::")[0], -1), case.id))


def run_unpatched(
    project: Project,
    runtime: Runtime,
    cases: Sequence[str],
    logs: Path,
    variables: Mapping[str, str] | None = None,
) -> list[Case]:
    """As `run`, for the release itself, whose results are cached by all that decides them."""

    def make(folder: Path) -> None:
        formats.save(folder / "cases.json", run(project, runtime, cases, logs, variables))

    key = files.digest(
        project.pin.base_key,
        runtime.identity,
        files.digest_files(project.resource("tests/live")),
        models.fetch(project.model).name,
        repr((project.pin.config.live, list(cases), variables)),
    )
    folder = cache.entry("unpatched-live", key, make)
    found = msgspec.json.decode((folder / "cases.json").read_bytes(), type=list[Case])
    if not any(case.outcome == Status.PASSED for case in found):
        files.remove(folder)  # More likely a broken environment than a result.
    return found
