"""The step of `check --quick`: the tests that failed last, and those near the last edits."""

from pathlib import Path

from vllm_series.checks.last_check import LastCheck
from vllm_series.checks.unit.step import UnitStep, run_tests
from vllm_series.checks.upstream import step as upstream
from vllm_series.checks.upstream.choice import Ranker
from vllm_series.checks.upstream.search import Search
from vllm_series.checks.upstream.step import UpstreamStep
from vllm_series.engine.report.results import Case, Status, Step, failures
from vllm_series.engine.run import Run
from vllm_series.engine.step import StepSpec
from vllm_series.pysource.own_tests import own_tests
from vllm_series.system import console
from vllm_series.testing import listed
from vllm_series.testing.comparison import compare
from vllm_series.testing.results import belongs_to, file_of, overlaps
from vllm_series.testing.sandbox import Sandbox, settings_of
from vllm_series.testing.worker import Job


def _cases(run: Run, last: LastCheck, logs: Path) -> list[Case]:
    series = run.snapshot
    settings = settings_of(run.project)
    sandbox = Sandbox.for_run(run)
    old = (
        last.tree
        if last.tree and series.repo.succeeds("cat-file", "-e", last.tree)
        else series.base
    )

    cases: list[Case] = []

    def exists(test: str) -> bool:
        return (series.repo.path / file_of(test)).is_file()

    failed = list(
        filter(
            exists,
            [*last.failed.get(UnitStep().kind, ()), *last.failed.get(UpstreamStep().kind, ())],
        )
    )
    ours = [*series.own_tests, *run.pin.config.unit.upstream] if failed else []
    named = [test for test in ours if any(overlaps(test, one) for one in failed)]
    named += own_tests(series.repo, old, series.tip.id)
    if named and failures(cases := run_tests(run, named, logs / "own")):
        return cases

    ranked = Ranker(series.repo, settings.needs_card).rank(series.repo, old, series.tip.id)
    ranked = ranked[: settings.quick_files]
    leave_out = [*named, *listed.barred(run.pin, gpu=False)]
    # With a ranking for each file, they all run at once.
    rankings = {number: [one] for number, one in enumerate(ranked)}
    search = Search(
        rankings,
        settings.quick_file,
        lambda _: settings.each_patch,
        sandbox.per_test,
        leave_out,
        lambda *_: False,
    )
    failed = [test for test in failed if not any(overlaps(test, one) for one in named)]
    with upstream.workers(run, sandbox, logs, run.patched.capacity()) as (patched, release):
        for path in dict.fromkeys(map(file_of, failed)):
            job = Job(path, leave_out=leave_out, per_test=sandbox.per_test)
            judged = compare(job, patched[0], release)
            cases += [one.case for one in judged if any(belongs_to(one.case.id, t) for t in failed)]
        return cases if failures(cases) else cases + search.run(patched, release).cases


def step(last: LastCheck) -> StepSpec:
    def perform(run: Run, logs: Path) -> Step:
        with console.progress("The tests that bear on the last edits"):
            cases = _cases(run, last, logs)
        if all(case.outcome == Status.SKIPPED for case in cases):
            return UpstreamStep.nothing_to_do("no test that bears on the edits can run", cases)
        return UpstreamStep.of_tests(cases)

    return StepSpec("quick tests", perform, result=UpstreamStep)
