"""Running a list of steps. This does the saving, timing and reporting for all of them.

The steps after the build start together, and each of their workers waits for a slot, so no core is
idle at the end of a step. The live tests go last, since their short cases fill the gaps.
On a GPU, or with room for only one server, the steps run one by one.
"""

import itertools
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from msgspec.structs import asdict

from vllm_series.checks import by_patch, saved, setting
from vllm_series.checks.inputs import Inputs
from vllm_series.checks.steps.run import Run
from vllm_series.checks.steps.step import Result, Slots, StepSpec
from vllm_series.pins.project import Project
from vllm_series.report import results, store
from vllm_series.report.results import Report, Status, Step, StepKind
from vllm_series.runtime.runtime import BackendChoice
from vllm_series.runtime.warm.start import Pool
from vllm_series.system import console, files, hints, process, redact, slots
from vllm_series.system.errors import SeriesError, UsageError


def _result(run: Run, spec: StepSpec, logs: Path) -> tuple[Result, str]:
    """Return the step's result, with the date of the run that it is from if that was another."""
    if spec.inputs is None:
        return spec.run(run, logs), ""
    common = run.setting if spec.runs_vllm else setting.harness(run.inputs)
    return run.store.get(
        "steps",
        files.digest(spec.name, run.snapshot.tip.tree, common, *spec.inputs(run, logs)),
        Result,
        partial(spec.run, run, logs),
        worth_keeping=lambda found: found.status == Status.PASSED or found.excused,
        logs=logs,
    )


def _perform(run: Run, spec: StepSpec) -> Step:
    started = time.monotonic()
    logs = run.project.report / "logs" / re.sub(r"[^\w.-]+", "-", spec.name)
    step = Step(spec.name, kind=spec.kind)
    try:
        found, date = _result(run, spec, logs)
        step = Step(spec.name, kind=spec.kind, reused=date, **asdict(found))
        if spec.annotate:
            spec.annotate(run, logs, step)
    except SeriesError as error:
        step.status = Status.FAILED
        step.summary = str(error).partition("\n")[0][:100]
        step.detail = f"{error}\n{error.hint}".strip()
        step.error = results.Error(str(error), error.hint, isinstance(error, UsageError))
    step.seconds = round(time.monotonic() - started, 1)
    return step


def _side_by_side(run: Run, specs: Sequence[StepSpec]) -> list[Step]:
    """Start the steps together, so that no core waits for the end of one."""
    with slots.provide(run.patched.capacity()) as run.slots:
        steps = process.in_parallel(partial(_perform, run), specs, len(specs))
    run.slots = ""
    return steps


def _perform_all(run: Run, specs: Sequence[StepSpec]) -> None:
    for need, neighbours in itertools.groupby(specs, lambda spec: spec.slots):
        wanted = (spec for spec in neighbours if spec.is_wanted(run))
        if need is Slots.SHARED and run.patched.capacity() > 1:
            run.report.steps += _side_by_side(run, list(wanted))
            continue
        for spec in wanted:
            run.report.steps.append(step := _perform(run, spec))
            if spec.essential and not step.holds:
                return


def _conclude(run: Run) -> None:
    report = run.report
    if changed := run.inputs.changed():
        why = f"{console.some(changed)} changed during the run"
        report.steps.append(Step("same files throughout", Status.INCONCLUSIVE, why))
    report.passed = all(step.holds for step in report.steps)
    report.inputs = dict(sorted(run.inputs.keys.items()))
    report.unhashable = list(dict.fromkeys(run.inputs.unhashable))
    if report.tree:
        series = run.snapshot
        harness = setting.harness(run.inputs)
        report.patches = by_patch.rows(series.repo, series.commits, report, harness)
        if report.first(StepKind.UNIT) and not run.patched.on_gpu:
            found = run.tracer.by_patch(series.history, run.project.report / "logs")
            for row in report.patches:
                row.reach = found.get(row.number)


@contextmanager
def _running(
    project: Project, inputs: Inputs, backend: BackendChoice, *, fresh: bool, rehearsal: bool
) -> Iterator[Run]:
    report = Report(results.FORMAT, project.pin.name, saved.now(), rehearsal=rehearsal)
    report.command = redact.secrets(hints.repeating())
    with Pool(project.report / "logs") as pool, ExitStack() as stack:
        yield Run(project, backend, inputs, inputs.store(fresh=fresh), pool, report, stack)


def explain(
    project: Project, inputs: Inputs, specs: Sequence[StepSpec], backend: BackendChoice
) -> dict[str, Sequence[str]]:
    """Return what each step would do, by its name. No step is run."""
    with _running(project, inputs, backend, fresh=False, rehearsal=False) as run:
        return {spec.name: spec.explain(run) for spec in specs}


def execute(
    project: Project,
    inputs: Inputs,
    specs: Sequence[StepSpec],
    backend: BackendChoice,
    *,
    fresh: bool = False,
    rehearsal: bool = False,
) -> Report:
    """Run the steps, replace the report folder, and return the report whether it passed or not.

    The caller holds the project's lock.
    """
    files.remove(project.report)
    with _running(project, inputs, backend, fresh=fresh, rehearsal=rehearsal) as run:
        _perform_all(run, specs)
        _conclude(run)
    store.save(run.report, project.report)
    return run.report
