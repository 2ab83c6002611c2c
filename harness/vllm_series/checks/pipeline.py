"""Which steps `check`, `eval` and `perf` run. This is where a new check is added."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from vllm_series.build import installed, models
from vllm_series.checks import last_check, quick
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
from vllm_series.engine.report.results import Report, Status, Step
from vllm_series.engine.run import Run
from vllm_series.engine.step import StepSpec
from vllm_series.pins.pin import Engine
from vllm_series.pins.project import Project
from vllm_series.serving import foreground, prompts
from vllm_series.system import console, files, hints
from vllm_series.system.errors import UsageError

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
        return (
            []
            if first.file
            else [
                api.step(first.model, first.args),
                api.step(first.model, first.args, pooling=True),
            ]
        )

    def perf(
        self,
        patched_args: Sequence[str] = (),
        *,
        margin: float | None = None,
        seconds: float | None = None,
    ) -> StepSpec:
        options = self.options
        args = foreground.words(options.args or ())
        plan = perf.PerfPlan(
            models.at_revision(os.fspath(options.model or self.project.model), args),
            self.inputs.arguments(args),
            self.inputs.arguments(foreground.words(patched_args)),
            prompts.load(Path(options.prompts)) if options.prompts else (),
            margin=perf.MARGIN if margin is None else margin,
            seconds=perf.SECONDS if seconds is None else seconds,
            bisect=options.bisect,
        )
        return perf.step(plan)

    def optional(self) -> list[StepSpec]:
        """Return the slow steps that the options ask for, or that an earlier run calls for."""
        steps = []
        if self.options.thorough and (cases := self.project.pin.config.live.thorough):
            name = "thorough live tests"
            steps.append(
                live_tests.step(name, DEFAULT_ENGINE, cases=cases, compare=False, fills_rows=False)
            )
        if last_check.load(self.project).failed_thoroughly:
            steps.append(self.earlier_failure())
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
            gate_run = accuracy.GateRun(chosen, engine)
            gates.append(gate_run.step(f"accuracy{label}{suffix}"))
            bisections.append(bisect.step(f"bisect{label}{suffix}", gates[-1], gate_run))
        return gates + bisections if self.options.bisect else gates

    def run(self, steps: Sequence[StepSpec], *, rehearsal: bool = False) -> Report:
        """Run `steps`, replace the report folder, and return the report, passed or not.

        The folder has a report from the first step on, so that one is left even after a kill.
        """
        files.remove(self.project.report)
        specs = prepare.around(steps)
        saving = threading.Lock()

        def save_so_far() -> None:
            with saving:
                store.save(scheduler.so_far(run, specs), self.project.report, STEP_KINDS)

        with self.running(rehearsal=rehearsal) as run:
            run.report.quick = self.options.quick
            run.after_each_step = save_so_far
            scheduler.perform(run, specs)
            report = scheduler.conclude(run)
            if report.quick or any(step.tests_patches for step in report.steps):
                self._remember(run)
        report.not_checked = [k.topic for k in STEP_KINDS if k.topic and not report.first(k)]
        store.save(report, self.project.report, STEP_KINDS)
        return report

    def _remember(self, run: Run) -> None:
        if any(step.name == prepare.BUILD.name and step.is_ok for step in run.report.steps):
            last_check.save(run, run.report, thorough=self.options.thorough)

    def earlier_failure(self) -> StepSpec:
        """A check must not pass the files that a thorough one has failed."""
        failed = last_check.load(self.project).failed_thoroughly

        def perform(run: Run, _logs: Path) -> Step:
            summary = (
                f"it failed these same files, at {console.some(failed[last_check.key(run)], 3)}"
            )
            detail = f"Mend that, or pass {hints.command('check', thorough=True)}."
            return Step(status=Status.FAILED, summary=summary, detail=detail)

        def is_wanted(run: Run) -> bool:
            return not self.options.thorough and last_check.key(run) in failed

        return StepSpec("an earlier thorough check", perform, is_wanted=is_wanted)

    def explain(self, steps: Sequence[StepSpec]) -> dict[str, Sequence[str]]:
        with self.running() as run:
            return {
                spec.name: spec.explain(run)
                for spec in prepare.around(steps)
                if spec.inputs is None or spec.is_wanted(run)
            }

    def running(
        self, *, rehearsal: bool = False, logs: Path | None = None
    ) -> AbstractContextManager[Run]:
        options = self.options
        logs = logs or self.project.report / "logs"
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


def _quick_steps(pipeline: Pipeline) -> list[StepSpec]:
    """A server is started only for a step that failed last."""
    last = last_check.load(pipeline.project)
    steps = [static.STEP, quick.step(last)]
    if cases := last.failed.get(live_tests.LiveStep().kind):
        files_of = list(dict.fromkeys(case.partition("::")[0] for case in cases))
        steps.append(
            live_tests.step(
                "live tests", DEFAULT_ENGINE, cases=files_of, compare=False, fills_rows=True
            )
        )
    if api.RepliesStep().kind in last.failed:
        steps += pipeline.api(pipeline.plans())
    if AccuracyStep().kind in last.failed:
        steps += pipeline.gates(pipeline.plans())
    return steps


def _steps(pipeline: Pipeline) -> list[StepSpec]:
    if pipeline.options.quick:
        if pipeline.options.thorough or pipeline.options.perf:
            others = f"{hints.option('thorough')} or {hints.option('perf')}"
            raise UsageError(f"{hints.option('quick')} does not go with {others}")
        return _quick_steps(pipeline)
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
