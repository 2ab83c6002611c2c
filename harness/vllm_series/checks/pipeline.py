"""Which steps `check`, `eval` and `perf` run. This is where a new check is added."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from vllm_series.build import installed
from vllm_series.checks.accuracy import bisect
from vllm_series.checks.accuracy import options as gate_options
from vllm_series.checks.accuracy import step as accuracy
from vllm_series.checks.accuracy.plan import Plan
from vllm_series.checks.accuracy.result import AccuracyStep
from vllm_series.checks.gpu.step import GpuStep
from vllm_series.checks.live import step as live_tests
from vllm_series.checks.live.suite import Suite
from vllm_series.checks.options import Options
from vllm_series.checks.replies import step as api
from vllm_series.checks.speed import step as perf
from vllm_series.checks.speed.result import SpeedStep
from vllm_series.checks.static import step as static
from vllm_series.checks.unit import step as unit_tests
from vllm_series.checks.upstream import step as upstream_tests
from vllm_series.engine import cache_key, prepare, scheduler
from vllm_series.engine.inputs import Inputs
from vllm_series.engine.report import store
from vllm_series.engine.report.results import Report
from vllm_series.engine.run import Run
from vllm_series.engine.step import StepSpec
from vllm_series.pins.pin import Engine
from vllm_series.pins.project import Project
from vllm_series.serving import foreground, prompts
from vllm_series.system import files

DEFAULT_ENGINE = Engine({})
STEP_KINDS = (
    static.StaticStep,
    upstream_tests.UpstreamStep,
    unit_tests.UnitStep,
    GpuStep,
    live_tests.LiveStep,
    api.RepliesStep,
    AccuracyStep,
    SpeedStep,
)


@dataclass(frozen=True)
class Pipeline:
    """Makes the steps of one run, from its options and from inputs that no longer change."""

    project: Project
    options: Options
    inputs: Inputs

    def plans(self, options: Options | None = None) -> list[Plan]:
        return gate_options.make(self.project, options or self.options, self.inputs)

    def live(self, engine: Engine = DEFAULT_ENGINE, suffix: str = "") -> StepSpec:
        cases = Suite.of(self.project, self.inputs).cases(self.project)
        compare = self.options.compare
        return live_tests.step(
            f"live tests{suffix}", engine, cases=cases, compare=compare, fills_rows=not suffix
        )

    def upstream_tests(self) -> StepSpec:
        return upstream_tests.step(thorough=self.options.thorough)

    def api(self, plans: Sequence[Plan]) -> list[StepSpec]:
        """It uses the gate's first model. One of upstream's files is only about its scores."""
        first = plans[0]
        return [] if first.file else [api.step(first.model, first.args)]

    def perf(
        self,
        patched_args: Sequence[str] = (),
        *,
        margin: float | None = None,
        seconds: float | None = None,
    ) -> StepSpec:
        options = self.options
        plan = perf.PerfPlan(
            os.fspath(options.model or self.project.model),
            self.inputs.arguments(foreground.words(options.args or ())),
            self.inputs.arguments(foreground.words(patched_args)),
            prompts.load(Path(options.prompts)) if options.prompts else (),
            margin=perf.MARGIN if margin is None else margin,
            seconds=perf.SECONDS if seconds is None else seconds,
            bisect=options.bisect,
        )
        return perf.step(plan)

    def optional(self) -> list[StepSpec]:
        """Return the slow steps that the options ask for."""
        steps = []
        if self.options.thorough and (cases := self.project.pin.config.live.thorough):
            name = "thorough live tests"
            steps.append(
                live_tests.step(name, DEFAULT_ENGINE, cases=cases, compare=False, fills_rows=False)
            )
        return [*steps, self.perf()] if self.options.perf else steps

    def gates(
        self, plans: Sequence[Plan], engine: Engine = DEFAULT_ENGINE, suffix: str = ""
    ) -> list[StepSpec]:
        """Return a step for each plan. If the options ask for it, each is then bisected."""
        gates = []
        bisections = []
        for chosen in plans:
            label = ""
            if chosen.file and len(plans) > 1:
                label = f", {chosen.file.path.stem}"
            elif chosen is not plans[0]:
                label = f", {chosen.dataset.name}"
            gates.append(accuracy.step(f"accuracy{label}{suffix}", chosen, engine))
            bisections.append(bisect.step(f"bisect{label}{suffix}", gates[-1], chosen, engine))
        return gates + bisections if self.options.bisect else gates

    def run(self, steps: Sequence[StepSpec], *, rehearsal: bool = False) -> Report:
        """Run `steps`, replace the report folder, and return the report, passed or not."""
        files.remove(self.project.report)
        with self._running(rehearsal=rehearsal) as run:
            scheduler.perform(run, prepare.around(steps))
            report = scheduler.conclude(run)
        report.not_checked = [k.topic for k in STEP_KINDS if k.topic and not report.first(k)]
        store.save(report, self.project.report, STEP_KINDS)
        return report

    def explain(self, steps: Sequence[StepSpec]) -> dict[str, Sequence[str]]:
        with self._running(rehearsal=False) as run:
            return {spec.name: spec.explain(run) for spec in prepare.around(steps)}

    def _running(self, *, rehearsal: bool) -> AbstractContextManager[Run]:
        options = self.options
        logs = self.project.report / "logs"
        return scheduler.running(
            self.project,
            self.inputs,
            options.backend,
            logs,
            fresh=options.fresh,
            rehearsal=rehearsal,
        )


@contextmanager
def begin(project: Project, options: Options) -> Iterator[Pipeline]:
    """Take the project's lock, and start the run's snapshot of its inputs."""
    backend = installed.backend_for(options.backend, options.python)
    with project.locked():
        inputs = Inputs(project.work / "inputs")
        cache_key.harness(inputs)
        fixed = Project(project.root, cache_key.with_fixed_files(project.pin, inputs))
        yield Pipeline(fixed, replace(options, backend=backend, python=None), inputs)


def _steps(pipeline: Pipeline) -> list[StepSpec]:
    plans = pipeline.plans()
    return [
        static.STEP,
        pipeline.upstream_tests(),
        unit_tests.STEP,
        pipeline.live(),
        *pipeline.api(plans),
        *pipeline.gates(plans),
        *pipeline.optional(),
    ]


def check(project: Project, options: Options) -> Report:
    with begin(project, options) as pipeline:
        return pipeline.run(_steps(pipeline))


def explain(project: Project, options: Options) -> dict[str, Sequence[str]]:
    """Return what each step would do, by its name. Nothing is built or run."""
    with begin(project, options) as pipeline:
        return pipeline.explain(_steps(pipeline))


def evaluate(project: Project, options: Options) -> Report:
    """Compare only the replies over the API, the outputs and the scores."""
    with begin(project, options) as pipeline:
        plans = pipeline.plans()
        return pipeline.run([*pipeline.api(plans), *pipeline.gates(plans)])


def compare_speed(
    project: Project,
    options: Options,
    *,
    patched_args: Sequence[str] | None = None,
    margin: float | None = None,
    seconds: float | None = None,
) -> Report:
    with begin(project, options) as pipeline:
        return pipeline.run([pipeline.perf(patched_args or (), margin=margin, seconds=seconds)])


def last_report(project: Project) -> Report | None:
    return store.load(project.report, STEP_KINDS)
