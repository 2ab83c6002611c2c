"""How a tree's tests run when nobody has vouched for them: offline, guarded, with stand-ins."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from vllm_series.build import environment
from vllm_series.build.runtime import Runtime
from vllm_series.engine.inputs import Inputs
from vllm_series.engine.report.results import Case, Status
from vllm_series.engine.run import Run
from vllm_series.pins.defaults import UpstreamTests
from vllm_series.pins.project import Project, shipped_defaults
from vllm_series.serving.warm import Pool
from vllm_series.system.git import Git
from vllm_series.testing import stand_ins
from vllm_series.testing.results import Outcome, Result
from vllm_series.testing.worker import Job, Worker

# The pin's environment, if it has one, with the packages that upstream's fixtures import.
FIXTURES = "fixtures"
# An own test that could not run in the sandbox gets this long outside it.
_SECONDS_OUTSIDE = 600


def settings_of(project: Project) -> UpstreamTests:
    found = project.defaults.upstream_tests or shipped_defaults().upstream_tests
    assert found
    return found


@dataclass(frozen=True)
class Sandbox:
    project: Project
    pool: Pool
    variables: dict[str, str]
    packages: Sequence[Path]
    per_test: float

    @classmethod
    def of(cls, project: Project, built: Runtime, inputs: Inputs, pool: Pool) -> "Sandbox":
        """Make the stand-ins for the tests of the tree that is `built`."""
        settings = settings_of(project)
        config = project.pin.config
        packages = []

        def real() -> dict[str, Path]:
            further = {name: inputs.fetch(name) for name in config.live.models}
            return {project.model: inputs.model(project.model), **further}

        with inputs.fetching:
            hub = stand_ins.hub(Git(Path(built.tree)), built.package_folders, real, settings)
            if FIXTURES in config.environments:
                fixtures = environment.ensure(project.pin, FIXTURES, Path(built.tree))
                packages = environment.package_folders(fixtures)
        variables = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(hub)}
        limits = settings.gpu if built.on_gpu else settings.cpu
        return cls(project, pool, variables, packages, limits.per_test or _SECONDS_OUTSIDE)

    @classmethod
    def for_run(cls, run: Run) -> "Sandbox":
        with run.inputs.fetching:
            if cls not in run.shared:
                run.shared[cls] = cls.of(run.project, run.patched, run.inputs, run.pool)
        sandbox: Sandbox = run.shared[cls]
        return sandbox

    @property
    def key(self) -> str:
        return repr((self.variables, self.packages, self.per_test, settings_of(self.project)))

    def worker(self, runtime: Runtime, log: Path) -> Worker:
        warm = self.pool.runtime(runtime, self.variables)
        folder = self.project.pin.config.unit.folder
        return Worker(warm, folder, log, guarded=True, last_on_path=self.packages)

    def outside(self, runtime: Runtime, log: Path) -> Worker:
        return Worker(self.pool.runtime(runtime), self.project.pin.config.unit.folder, log)


def second_chance(
    job: Job, results: Sequence[Result], outside: Worker, may_be_sandbox: Callable[[Result], bool]
) -> dict[str, Case]:
    """Try a series' own tests with real models, if the sandbox may be why they did not pass.

    Return a case for each of those. A test that runs in neither place is a skip with no excuse.
    """
    tests = [one for one in results if not one.passed and one.outcome is not Outcome.SKIPPED]
    if not (tests := list(filter(may_be_sandbox, tests))):
        return {}
    found: dict[str, Case] = {}
    waiting = job.only if tests[0].test == job.path else [one.test for one in tests]
    while True:  # It stops at the first that lacks something, as each wait for the Hub is long.
        again = replace(job, only=waiting, leave_out=[*job.leave_out, *found], exit_first=True)
        real = outside.run(replace(again, per_test=_SECONDS_OUTSIDE))
        found |= {one.test: one.as_case() for one in real if not one.lacks_something}
        if not real or real[-1].passed or real[-1].lacks_something or real[-1].test == job.path:
            break
    for one in tests:
        if one.test == job.path and found:
            continue
        if one.lacks_something:
            why = f"cannot run here: {one.reason}"
            found.setdefault(one.test, Case(one.test, Status.SKIPPED, one.seconds, why))
        found.setdefault(one.test, one.as_case())
    return found
