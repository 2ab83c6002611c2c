"""The black-box tests in tests/live, against servers of a built tree."""

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec.structs import replace

from vllm_series.build import environment
from vllm_series.build.runtime import Runtime
from vllm_series.checks.live.suite import Suite
from vllm_series.checks.live.target import VARIABLE, Target
from vllm_series.engine import cache_key, saved
from vllm_series.engine.inputs import Inputs
from vllm_series.engine.report.results import Case, Cause, Status, failures
from vllm_series.pins.project import Project
from vllm_series.serving.warm import Pool, with_vllm
from vllm_series.system import files, process, slots
from vllm_series.testing import results

SMOKE = "test_smoke.py"
_OPTIONS = ("-v", "--tb=short", "--color=no", "-p", "no:cacheprovider", "-p", "series_recorder")
_TIMEOUT_SECONDS = 4 * 3600
_NO_TESTS = 5


@dataclass(frozen=True)
class LiveTests:
    """Some of a project's live cases, with all that they read fixed in `inputs`."""

    project: Project
    inputs: Inputs
    # pytest ids within tests/live.
    cases: Sequence[str]
    # Added to the pin's traits.
    traits: Sequence[str] = ()

    @property
    def _model(self) -> Path:
        return self.inputs.model(self.project.model)

    @property
    def _others(self) -> dict[str, str]:
        return {name: str(self.inputs.fetch(name)) for name in self.project.pin.config.live.models}

    @cached_property
    def key(self) -> str:
        """A key for all that decides the results, apart from the tree and the setting."""
        if not self.cases:
            return ""
        return files.digest(
            Suite.of(self.project, self.inputs).key,
            self._model.parent.name,
            *(self.inputs.watch(name, [Path(folder)]) for name, folder in self._others.items()),
            repr((list(self.cases), list(self.traits))),
        )

    def run(self, runtime: Runtime, logs: Path) -> list[Case]:
        if not self.cases:
            return []
        suite = Suite.of(self.project, self.inputs)
        settings = self.project.pin.config.live
        settings = replace(settings, traits=[*settings.traits, *self.traits])
        target = Target(runtime, settings, str(self._model), str(logs), self._others)
        newer = suite.newer_than_copy(self.cases)
        found = _pytest(suite, target, [case for case in self.cases if case not in newer])
        found += _pytest(Suite(suite.shipped, None), replace(target, logs=f"{logs}/shipped"), newer)
        # xdist appends @group to each id, and finishes them in no fixed order.
        named = [replace(case, id=re.sub(r"@[\w-]+$", "", case.id)) for case in found]
        rank = {case.partition("::")[0]: index for index, case in enumerate(self.cases)}
        return sorted(named, key=lambda case: (rank.get(case.id.partition("::")[0], -1), case.id))

    def on_release(
        self, runtime: Runtime, logs: Path, store: saved.Store, pool: Pool
    ) -> tuple[list[Case], str]:
        """Run them on the unpatched release, or reuse an earlier run and give its date too."""
        return store.get(
            "unpatched-live",
            files.digest(cache_key.key(self.inputs, self.project.pin, runtime), self.key),
            list[Case],
            lambda: self.run(pool.runtime(runtime), logs),
            worth_keeping=_ran_properly,
        )


def _ran_properly(found: list[Case]) -> bool:
    """Cases are meant to fail on the release, but not pytest, the smoke test or a killed server."""
    broken = (
        case.id.startswith((SMOKE, results.WHOLE_RUN)) or case.cause is Cause.ENVIRONMENT
        for case in failures(found)
    )
    return any(case.outcome == Status.PASSED for case in found) and not any(broken)


def _count_functions(folder: Path, cases: Sequence[str]) -> int:
    paths = files.files_under(folder, {case.partition("::")[0] for case in cases})
    return sum(path.read_bytes().count(b"def test") for path in paths)


def _pytest(suite: Suite, target: Target, cases: Sequence[str]) -> list[Case]:
    if not cases:
        return []
    env = environment.inherited() | environment.without_proxy(os.environ)
    with files.temporary() as made:
        folder = made.resolve()
        args = ["-c", str(folder / "pytest.ini"), "-p", "vllm_series.checks.live.slots_plugin"]
        args += suite.assemble(folder)
        args += ["-p", "no:hypothesispytest", *cases]  # A clone has it, and it is slow to load.
        if (workers := min(target.runtime.capacity(), _count_functions(folder, cases))) > 1:
            args += [f"-n{workers}", "--dist=loadgroup"]
        env["PYTHONPATH"] = os.pathsep.join(
            map(str, [Path(__file__).resolve().parents[3], folder, results.PLUGINS])
        )
        log = Path(target.logs, "pytest.log")
        with with_vllm(target.runtime, folder / "plugin", log.with_name("preload.log")) as runtime:
            # pytest's workers take memory, so start them only once the other steps make room.
            with slots.take(runtime.slots, patient=True):
                pass
            env[VARIABLE] = msgspec.json.encode(replace(target, runtime=runtime)).decode()
            written = log.with_suffix(".jsonl")
            for stale in (log, written):
                stale.unlink(missing_ok=True)
            command = [
                sys.executable,
                "-m",
                "pytest",
                *_OPTIONS,
                f"--series-results={written}",
                *args,
            ]
            status = process.run_logged(
                command, log, cwd=folder, env=env, check=False, timeout=_TIMEOUT_SECONDS
            )
    found = [result.as_case() for result in results.read(written)]
    if status not in (0, _NO_TESTS) and not failures(found):
        detail = f"pytest exited with status {status}:\n{process.tail(process.read_log(log))}"
        found.append(Case(results.WHOLE_RUN, Status.FAILED, detail=detail))
    return found
