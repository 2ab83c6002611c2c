"""The `check`, `eval` and `test-gpu` commands: their steps, and the report that those fill."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from vllm_series.checkout import apply, backup
from vllm_series.checkout.state import Checkout
from vllm_series.checks import live, unit
from vllm_series.checks.accuracy import gate
from vllm_series.pins.project import Project
from vllm_series.report import results, store
from vllm_series.report.results import Case, Report, Status, Step
from vllm_series.runtime import runtime
from vllm_series.runtime.runtime import Runtime
from vllm_series.system import console, files
from vllm_series.system.errors import SeriesError, UsageError


@dataclass(frozen=True)
class Options:
    backend: str | None
    accuracy: gate.Plan
    tests: bool = True
    # Run the live cases on the unpatched release too, for the report.
    compare: bool = True
    # Run the pin's GPU tests, and the live tests and the gate for each of its engines.
    gpu: bool = False


class _Run:
    def __init__(self, project: Project, options: Options) -> None:
        self.project, self.options, self.pin = project, options, project.pin
        self.checkout = Checkout(project)
        started = datetime.now(UTC).isoformat(timespec="seconds")
        self.report = Report(results.FORMAT, project.pin.name, started)

    @contextmanager
    def step(self, name: str) -> Iterator[Step]:
        """Time a step. An error fails the step, and the run goes on."""
        step, started = Step(name), time.monotonic()
        self.report.steps.append(step)
        try:
            yield step
        except SeriesError as error:
            step.error = results.Error(str(error), error.hint, isinstance(error, UsageError))
            step.status, step.summary = Status.FAILED, str(error).partition("\n")[0][:100]
            step.detail = f"{error}\n{error.hint}".strip()
        step.seconds = round(time.monotonic() - started, 1)

    def logs(self, step: Step) -> Path:
        return self.project.report / "logs" / "-".join(step.name.replace(",", "").split())

    @cached_property
    def patched(self) -> Runtime:
        return runtime.build(self.pin, self.checkout.git, self.options.backend)

    @cached_property
    def unpatched(self) -> Runtime:
        return runtime.build(self.pin, apply.unpatched(self.checkout), self.patched.backend)

    def all(self) -> None:
        with self.step("apply") as step:
            apply.ensure(self.project)
            self.report.differences = self.checkout.differences()
            self.report.tree = backup.snapshot(self.checkout.git)
            step.summary = console.count(len(self.checkout.commits()), "patch")
        if step.error:
            return
        with self.step("build") as step:
            step.summary = self.report.backend = self.patched.backend
        if step.error:
            return
        if self.options.tests:
            self.unit_tests()
        variants = self.pin.config.live.gpu_variants if self.options.gpu else {}
        self.engine("", {})
        for name, variables in variants.items():
            if not self.patched.on_gpu:
                self.report.steps.append(Step(f"{name} engine", Status.SKIPPED, "needs a GPU"))
            else:
                self.engine(f", {name} engine", variables)

    def unit_tests(self) -> None:
        named = self.pin.config.unit
        with self.step("unit tests") as step, console.progress("Unit tests"):
            own = unit.own_tests(self.checkout.git, self.checkout.synced.base, self.report.tree)
            tests = [*own, *named.upstream]
            _record(step, unit.run_shared_out(self.pin, self.patched, tests, self.logs(step)))
        if self.options.gpu:
            self.gpu_tests(named.gpu)

    def gpu_tests(self, tests: list[str]) -> None:
        with self.step("GPU unit tests") as step:
            on_gpu = self.patched.on_gpu
            cases: list[Case] = []
            for index, test in enumerate(tests):  # One process each, so that memory is freed.
                log = self.logs(step) / f"{index}.log"
                cases += unit.run(self.pin, self.patched, [test], log, gpu=on_gpu)
            _record(step, cases)
            if not on_gpu or not tests:
                step.status = Status.SKIPPED

    def engine(self, suffix: str, variables: Mapping[str, str]) -> None:
        project, cases = self.project, self.pin.config.live.cases
        if self.options.tests:
            with self.step(f"live tests{suffix}") as step:
                logs = self.logs(step)
                with console.progress(f"Live tests{suffix}"):
                    _record(step, live.run(project, self.patched, cases, logs, variables))
                if self.options.compare and step.cases:
                    base, logs = self.unpatched, logs / "unpatched"
                    with console.progress(f"Live tests{suffix}, unpatched"):
                        step.unpatched = live.run_unpatched(project, base, cases, logs, variables)
                    step.summary += f" (unpatched: {results.tally(step.unpatched)})"
        with self.step(f"accuracy{suffix}") as step:
            plan, logs = self.options.accuracy, self.logs(step)
            runs = gate.measure(project, plan, self.unpatched, self.patched, logs, variables)
            step.accuracy = gate.judge(plan, runs)
            step.status = gate.verdict(step.accuracy)
            held = [claim.verdict == Status.PASSED for claim in step.accuracy.claims if claim.gated]
            step.summary = f"{step.accuracy.task}: {sum(held)} of {len(held)} claims hold"


def _record(step: Step, cases: list[Case]) -> None:
    step.cases, step.summary = cases, results.tally(cases) if cases else "no test ran"
    step.status = Status.PASSED if results.all_passed(cases) else Status.FAILED


def plan(project: Project, **choices: Any) -> gate.Plan:
    """Check the gate's options. One that is None gets its default."""
    return gate.plan(project, **{key: value for key, value in choices.items() if value is not None})


def run(project: Project, options: Options) -> Report:
    """Run the steps, replace the report folder, and return the report whether it passed or not."""
    with project.locked():
        files.remove(project.report)
        current = _Run(project, options)
        current.all()
        report = current.report
        report.passed = all(step.acceptable for step in report.steps)
        store.save(report, project.report)
    return report
