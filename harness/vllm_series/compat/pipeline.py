"""The first release's `check`, whose options held a ready plan for the gate."""

from dataclasses import dataclass

from vllm_series.checks.accuracy.plan import Plan
from vllm_series.checks.steps import unit_tests
from vllm_series.cli import show
from vllm_series.commands import check, check_options, test_gpu
from vllm_series.pins.project import Project
from vllm_series.report.results import Report
from vllm_series.runtime import backends


@dataclass(frozen=True)
class Options:
    backend: str | None
    accuracy: Plan
    tests: bool = True
    compare: bool = True
    gpu: bool = False


def run(project: Project, options: Options) -> Report:
    today = check_options.Options(backend=options.backend, compare=options.compare)
    rehearsal = options.gpu and not backends.is_for_gpu(project.pin, options.backend)
    with check.begin(project, today) as listing:
        steps = listing.gates([options.accuracy])
        if options.tests and options.gpu:
            steps = test_gpu.steps(listing, [options.accuracy], {}, rehearsal=rehearsal)
        elif options.tests:
            steps = [unit_tests.STEP, listing.live(), *steps]
        report = listing.run(steps, rehearsal=rehearsal)
    show.report(project, report)
    return report
