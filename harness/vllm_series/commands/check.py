"""The `check` command, which is a list of steps. `eval` and `test-gpu` are lists like it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from vllm_series.checks import setting
from vllm_series.checks.accuracy import prompts
from vllm_series.checks.accuracy.plan import Plan
from vllm_series.checks.inputs import Inputs
from vllm_series.checks.live_suite import Suite
from vllm_series.checks.steps import (
    accuracy,
    api,
    bisect,
    live_tests,
    perf,
    prepare,
    scheduler,
    static,
    unit_tests,
    upstream_tests,
)
from vllm_series.checks.steps.step import StepSpec
from vllm_series.commands import gate_plans
from vllm_series.commands.check_options import Options
from vllm_series.pins.pin import Engine
from vllm_series.pins.project import Project
from vllm_series.report.results import Report
from vllm_series.runtime import foreground, installed

DEFAULT_ENGINE = Engine({})


@dataclass(frozen=True)
class Listing:
    """Makes the steps of one run, from its options and from inputs that no longer change."""

    project: Project
    options: Options
    inputs: Inputs

    def plans(self, options: Options | None = None) -> list[Plan]:
        return gate_plans.make(self.project, options or self.options, self.inputs)

    def live(self, engine: Engine = DEFAULT_ENGINE, suffix: str = "") -> StepSpec:
        cases = Suite.of(self.project, self.inputs).cases(self.project)
        compare = self.options.compare
        return live_tests.step(f"live tests{suffix}", engine, cases=cases, compare=compare)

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
            steps.append(live_tests.step(name, DEFAULT_ENGINE, cases=cases, compare=False))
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
        """Run `steps`, and return the report whether it passed or not."""
        return scheduler.execute(
            self.project,
            self.inputs,
            in_order(steps),
            self.options.backend,
            fresh=self.options.fresh,
            rehearsal=rehearsal,
        )


def in_order(steps: Sequence[StepSpec]) -> list[StepSpec]:
    """Put the apply first, and the build before the first step that needs it."""
    early = [step for step in steps if not step.runs_vllm]
    return [prepare.APPLY, *early, prepare.BUILD, *(step for step in steps if step.runs_vllm)]


@contextmanager
def begin(project: Project, options: Options) -> Iterator[Listing]:
    """Take the project's lock, and start the run's snapshot of its inputs."""
    backend = installed.backend_for(options.backend, options.python)
    with project.locked():
        inputs = Inputs(project.work / "inputs")
        setting.harness(inputs)
        fixed = Project(project.root, setting.with_fixed_files(project.pin, inputs))
        yield Listing(fixed, replace(options, backend=backend, python=None), inputs)


def _steps(listing: Listing) -> list[StepSpec]:
    plans = listing.plans()
    return [
        static.STEP,
        listing.upstream_tests(),
        unit_tests.STEP,
        listing.live(),
        *listing.api(plans),
        *listing.gates(plans),
        *listing.optional(),
    ]


def run(project: Project, options: Options) -> Report:
    with begin(project, options) as listing:
        return listing.run(_steps(listing))


def explain(project: Project, options: Options) -> dict[str, Sequence[str]]:
    """Return what each step would do, by its name. Nothing is built or run."""
    with begin(project, options) as listing:
        steps = in_order(_steps(listing))
        return scheduler.explain(listing.project, listing.inputs, steps, listing.options.backend)
