"""The step that compares the speed and memory of the patched server with the release's."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from vllm_series.checks import blame
from vllm_series.checks.accuracy.prompts import Prompt
from vllm_series.checks.perf import limits, stages
from vllm_series.checks.perf.contest import Contest
from vllm_series.checks.perf.limits import Limit
from vllm_series.checks.perf.measures import Measure
from vllm_series.checks.perf.stages import Stage
from vllm_series.checks.perf.stats import Rounds
from vllm_series.checks.perf.visit import Contender, Visit
from vllm_series.checks.steps.run import Run
from vllm_series.checks.steps.step import Result, StepSpec
from vllm_series.patchfiles import series
from vllm_series.pins.perf import Gain
from vllm_series.pins.pin import Engine
from vllm_series.report import results
from vllm_series.report.results import Speed, Status, StepKind
from vllm_series.runtime.runtime import Runtime
from vllm_series.system import console, files, hints
from vllm_series.system.errors import SeriesError, UsageError

MARGIN = 0.05
SECONDS = 260

# The share of the time allowed that one server spends on its rounds, in one start.
_SHARE_FOR_ROUNDS = 1 / 20


@dataclass(frozen=True)
class PerfPlan:
    """What is compared, and how closely."""

    model: str
    args: Sequence[str] = ()
    # For the patched server alone, since the release does not know the series' own flags.
    patched_args: Sequence[str] = ()
    prompts: Sequence[Prompt] = ()
    margin: float = MARGIN
    seconds: float = SECONDS
    bisect: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.margin < 1:
            raise UsageError(f"{hints.option('margin')} must be between 0 and 1; 0.05 is 5%")
        if not 0 < self.seconds < 10**6:
            raise UsageError(f"{hints.option('seconds')} must be between 0 and 1,000,000")


@dataclass(frozen=True)
class _PerfSession:
    run: Run
    plan: PerfPlan
    logs: Path

    @cached_property
    def stages(self) -> list[Stage]:
        run = self.run
        model = run.inputs.model(self.plan.model)
        cheap = run.inputs.folder / "cheap"
        return stages.make(run.project, model, cheap, self.plan.prompts, on_gpu=run.patched.on_gpu)

    def _visit(
        self, patched: Contender, stage: Stage, wanted: Sequence[Measure], number: int
    ) -> Mapping[Measure, Rounds]:
        release = Contender("unpatched", self._ready(self.run.unpatched), self.plan.args)
        visit = Visit(stage, wanted, self.plan.seconds * _SHARE_FOR_ROUNDS, self.logs, number)
        both = visit.side_by_side if release.runtime.capacity() > 1 else visit.one_by_one
        with console.progress(f"Timing the {stage.name} servers, start {number}"):
            return both(release, patched)

    def _ready(self, runtime: Runtime) -> Runtime:
        return self.run.pool.runtime(self.run.for_servers(runtime, Engine({})))

    def contest(self, name: str, runtime: Runtime, allowed: Mapping[Measure, Limit]) -> Contest:
        patched = Contender(name, self._ready(runtime), [*self.plan.args, *self.plan.patched_args])
        contest = Contest(allowed)
        contest.play(self.stages, partial(self._visit, patched), self.plan.seconds)
        rounds = {measure.name: starts for measure, starts in contest.starts.items()}
        files.write(self.logs / f"rounds-{name}.json", json.dumps({"format": 1, "costs": rounds}))
        return contest

    def suspects(self, failed: Mapping[Measure, Limit], notes: list[str]) -> list[int]:
        """Return the patches of which one is the first to cost too much."""
        with self.run.earlier("bisect") as built_at:

            def is_good(number: int) -> bool | None:
                try:
                    with console.progress(f"Trying the series up to patch {number}"):
                        contest = self.contest(f"patch-{number}", built_at(number), failed)
                except UsageError:
                    raise
                except SeriesError:
                    notes.append(f"Stepped over patch {number}, at which it cannot be run.")
                    return None
                verdict = results.overall(map(contest.verdict, failed))
                if verdict == Status.INCONCLUSIVE:
                    notes.append(f"Stepped over patch {number}, at which it is inconclusive.")
                    return None
                return verdict == Status.PASSED

            return blame.search(len(self.run.snapshot.history), is_good)


def _perform(plan: PerfPlan, run: Run, logs: Path) -> Result:
    limits.require_known(run.pin, stages.every_measure())
    session = _PerfSession(run, plan, logs)
    slugs = [series.slug(commit.subject) for commit in run.snapshot.commits]
    declared, notes = limits.in_force(run.pin, slugs, run.patched.backend)
    every = [measure for stage in session.stages for measure in stage.measures]
    allowed = {measure: limits.of(measure, plan.margin, declared) for measure in every}
    with run.tracer.removed(run.patched):
        contest = session.contest("patched", run.patched, allowed)
    verdicts = {measure: contest.verdict(measure) for measure in every}
    # A gain that is not shown is no cost of any patch, so it is not bisected.
    costly = {
        measure: limit
        for measure, limit in allowed.items()
        if verdicts[measure] == Status.FAILED and not isinstance(limit.declared, Gain)
    }
    suspects = session.suspects(costly, notes) if costly and plan.bisect else []
    status = results.overall(verdicts.values())
    if status == Status.INCONCLUSIVE:
        more = hints.option("seconds", round(3 * plan.seconds))
        notes.append(f"The time ran out first. Try a quieter machine, or `perf` with {more}.")
    elif Status.INCONCLUSIVE in verdicts.values():
        notes.append("It stopped at the first failure, before the rest were decided.")
    found = Speed(plan.model, plan.margin, list(map(contest.result, every)), suspects, notes)
    passed = list(verdicts.values()).count(Status.PASSED)
    return Result(status, f"{passed} of {len(every)} measures passed", speed=found)


def step(plan: PerfPlan) -> StepSpec:
    """Its result is never saved, as it depends on what else the machine is doing."""
    return StepSpec("speed and memory", partial(_perform, plan), kind=StepKind.PERF)
