"""Running a list of steps. This does the saving, timing and reporting for all of them.

The steps after the build start together, and each of their workers waits for a slot, so no core is
idle at the end of a step. The live tests go last, since their short cases fill the gaps.
On a GPU, or with room for only one server, the steps run one by one.
"""

import itertools
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from vllm_series.build.runtime import BackendChoice
from vllm_series.engine import cache_key, saved, untested
from vllm_series.engine.inputs import Inputs
from vllm_series.engine.report import results
from vllm_series.engine.report.results import Report, Status, Step
from vllm_series.engine.run import Run
from vllm_series.engine.step import Slots, StepSpec
from vllm_series.pins.project import Project
from vllm_series.serving.warm import Pool
from vllm_series.system import console, files, hints, process, redact, slots
from vllm_series.system.errors import SeriesError, UsageError


def _result(run: Run, spec: StepSpec, logs: Path) -> tuple[Step, str]:
    """Return the step's result, with the date of the run that it is from if that was another."""
    if spec.inputs is None:
        return spec.run(run, logs), ""
    common = run.cache_key if spec.runs_vllm else cache_key.harness(run.inputs)
    subject = (spec.name, run.snapshot.tip.tree) if spec.whole_series else ()
    layout = run.coverage.key if spec.runs_vllm and spec.whole_series else ""
    return run.store.get(
        spec.result.__name__,
        files.digest(*subject, common, layout, *spec.inputs(run, logs)),
        spec.result,
        partial(spec.run, run, logs),
        worth_keeping=lambda found: found.is_ok,
        logs=logs,
    )


def _perform(run: Run, spec: StepSpec) -> Step:
    started = time.monotonic()
    logs = run.logs_of(spec.name)
    step = spec.result()
    try:
        found, date = _result(run, spec, logs)
        step = replace(found, reused=date)
        if spec.annotate:
            spec.annotate(run, logs, step)
    except SeriesError as error:
        step.status = Status.FAILED
        step.summary = str(error).partition("\n")[0][:100]
        step.detail = f"{error}\n{error.hint}".strip()
        step.error = results.Error(str(error), error.hint, isinstance(error, UsageError))
    step.name = spec.name
    step.seconds = round(time.monotonic() - started, 1)
    if not step.is_ok:  # A full disk makes anything fail, and is no fault of the series.
        files.require_room(run.logs, Path(tempfile.gettempdir()))
    if step.status == Status.FAILED and spec.whole_series:
        first = (f"\n  {case.id}" for case in results.failures(step.cases)[:3])
        console.say(f"FAILED so far: {step.name}: {step.summary}{''.join(first)}")
    run.finished.append(step)
    run.after_each_step()
    return step


def _side_by_side(run: Run, specs: Sequence[StepSpec]) -> list[Step]:
    """Start the steps together, so that no core waits for the end of one."""
    with slots.provide(run.patched.capacity()) as run.slots:
        try:
            steps = process.in_parallel(partial(_perform, run), specs, len(specs))
        except BaseException:
            run.after_each_step = lambda: None  # The steps that now fail do so for that alone.
            raise
    run.slots = ""
    return steps


def perform(run: Run, specs: Sequence[StepSpec]) -> None:
    """Run the steps, and add each one's result to the report."""
    for need, neighbours in itertools.groupby(specs, lambda spec: spec.slots):
        wanted = (spec for spec in neighbours if spec.is_wanted(run))
        if need is Slots.ONE:
            workers = run.patched.capacity()
            run.report.steps += process.in_parallel(partial(_perform, run), wanted, workers)
        elif need is Slots.SHARED and run.patched.capacity() > 1:
            run.report.steps += _side_by_side(run, list(wanted))
        else:
            for spec in wanted:
                run.report.steps.append(step := _perform(run, spec))
                if spec.essential and not step.is_ok:
                    return


def conclude(run: Run) -> Report:
    """Give the verdict, and each patch its share of the results."""
    report = run.report
    if changed := run.inputs.changed():
        why = f"{console.some(changed)} changed during the run"
        report.steps.append(Step("same files throughout", Status.INCONCLUSIVE, why))
    for row in report.patches:
        row.blamed = [c for step in report.steps for c in step.cases if c.patch == row.number]
    if any(step.tests_patches for step in report.steps) and not report.quick:
        gap = untested.judge(run, {step.name: run.logs_of(step.name) for step in report.steps})
        if gap and all(step.is_ok for step in report.steps):
            report.steps.append(gap)
            report.incomplete = True
    report.passed = all(step.is_ok for step in report.steps) and not report.quick
    report.inputs = dict(sorted(run.inputs.keys.items()))
    report.unhashable = list(dict.fromkeys(run.inputs.unhashable))
    return report


def so_far(run: Run, specs: Sequence[StepSpec]) -> Report:
    """Return the report of a run that has not ended, with its other steps marked as not run."""
    done = {step.name: step for step in run.finished}
    expected = (spec for spec in specs if spec.name in done or spec.is_wanted is StepSpec.is_wanted)
    steps = [done.get(s.name) or s.result(s.name, summary="interrupted") for s in expected]
    return replace(run.report, steps=steps, interrupted=True)


@contextmanager
def running(
    project: Project,
    inputs: Inputs,
    backend: BackendChoice,
    logs: Path,
    *,
    fresh: bool = False,
    rehearsal: bool = False,
) -> Iterator[Run]:
    """Yield a run in which to `perform` steps. The caller holds the project's lock."""
    report = Report(results.FORMAT, project.pin.name, saved.now(), rehearsal=rehearsal)
    report.command = redact.secrets(hints.repeating())
    with Pool(logs) as pool, ExitStack() as stack:
        yield Run(project, backend, inputs, inputs.store(fresh=fresh), pool, report, logs, stack)
