"""The step that compares the speed and memory of the patched server with the release's."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from vllm_series.build.runtime import Runtime
from vllm_series.checks.speed import configs, limits
from vllm_series.checks.speed.benchmark import Benchmark
from vllm_series.checks.speed.configs import ServerConfig
from vllm_series.checks.speed.limits import Limit
from vllm_series.checks.speed.measures import Measure
from vllm_series.checks.speed.result import Speed, SpeedStep
from vllm_series.checks.speed.stats import Rounds
from vllm_series.checks.speed.trial import Side, Trial
from vllm_series.engine import bisect
from vllm_series.engine.report import results
from vllm_series.engine.report.results import Status
from vllm_series.engine.run import Run
from vllm_series.engine.step import StepSpec
from vllm_series.pins.perf import Gain
from vllm_series.pins.pin import Engine
from vllm_series.series import patch_files
from vllm_series.serving.prompts import Prompt
from vllm_series.system import console, files, hints
from vllm_series.system.errors import UsageError

MARGIN = 0.05
# A run ends as soon as each measure is decided, so this is only a bound.
SECONDS = 1500

# The share of the time allowed that one server spends on its rounds, in one start, and its most.
_SHARE_FOR_ROUNDS = 1 / 20
MOST_SECONDS_FOR_ROUNDS = 13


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
class _Comparison:
    run: Run
    plan: PerfPlan
    logs: Path

    @cached_property
    def configs(self) -> list[ServerConfig]:
        run = self.run
        model = run.inputs.model(self.plan.model)
        cheap = run.inputs.folder / "cheap"
        return configs.make(run.project, model, cheap, self.plan.prompts, on_gpu=run.patched.on_gpu)

    def _trial(
        self, patched: Side, config: ServerConfig, wanted: Sequence[Measure], number: int
    ) -> Mapping[Measure, Rounds]:
        release = Side("unpatched", self._ready(self.run.unpatched), self.plan.args)
        trial = Trial(
            config,
            wanted,
            min(self.plan.seconds * _SHARE_FOR_ROUNDS, MOST_SECONDS_FOR_ROUNDS),
            self.logs,
            number,
        )
        holds_two = release.runtime.capacity() > 1 and not release.runtime.acts_as_card
        both = trial.side_by_side if holds_two else trial.one_by_one
        with console.progress(f"Timing the {config.name} servers, start {number}"):
            return both(release, patched)

    def _ready(self, runtime: Runtime) -> Runtime:
        """On a card it is compiled, as production is."""
        return self.run.pool.runtime(
            self.run.for_servers(runtime, Engine({}), compiled=runtime.on_gpu)
        )

    def benchmark(self, name: str, runtime: Runtime, allowed: Mapping[Measure, Limit]) -> Benchmark:
        patched = Side(name, self._ready(runtime), [*self.plan.args, *self.plan.patched_args])
        benchmark = Benchmark(allowed)
        benchmark.measure(self.configs, partial(self._trial, patched), self.plan.seconds)
        rounds = {measure.name: starts for measure, starts in benchmark.starts.items()}
        files.write(self.logs / f"rounds-{name}.json", json.dumps({"format": 1, "costs": rounds}))
        return benchmark

    def suspects(self, failed: Mapping[Measure, Limit], notes: list[str]) -> list[int]:
        """Return the patches of which one is the first to cost too much."""

        def costs_at(built: Runtime, number: int, _faults: list[str]) -> dict[str, bool]:
            benchmark = self.benchmark(f"patch-{number}", built, failed)
            verdict = results.overall(map(benchmark.verdict, failed))
            if verdict == Status.INCONCLUSIVE:
                notes.append(f"Stepped over patch {number}, at which it is inconclusive.")
                return {}
            return {"cost": verdict == Status.FAILED}

        found = bisect.blame(self.run, "bisect", ["cost"], costs_at)
        notes += [f"Stepped over patch {n}, at which it cannot be run." for n in found.errors]
        return found.suspects["cost"]


def _perform(plan: PerfPlan, run: Run, logs: Path) -> SpeedStep:
    limits.require_known(run.pin, configs.every_measure())
    comparison = _Comparison(run, plan, logs)
    slugs = [patch_files.slug(commit.subject) for commit in run.snapshot.commits]
    declared, notes = limits.in_force(run.pin, slugs, run.patched.backend)
    every = [measure for config in comparison.configs for measure in config.measures]
    allowed = {measure: limits.of(measure, plan.margin, declared) for measure in every}
    with run.coverage.removed(run.patched):
        benchmark = comparison.benchmark("patched", run.patched, allowed)
    verdicts = {measure: benchmark.verdict(measure) for measure in every}
    # A gain that is not shown is no cost of any patch, so it is not bisected.
    costly = {
        measure: limit
        for measure, limit in allowed.items()
        if verdicts[measure] == Status.FAILED and not isinstance(limit.declared, Gain)
    }
    suspects = comparison.suspects(costly, notes) if costly and plan.bisect else []
    status = results.overall(verdicts.values())
    if status == Status.INCONCLUSIVE:
        more = hints.option("seconds", round(3 * plan.seconds))
        notes.append(f"The time ran out first. Try a quieter machine, or `perf` with {more}.")
    elif Status.INCONCLUSIVE in verdicts.values():
        notes.append("It stopped at the first failure, before the rest were decided.")
    found = Speed(plan.model, plan.margin, list(map(benchmark.result, every)), suspects, notes)
    passed = list(verdicts.values()).count(Status.PASSED)
    return SpeedStep(
        status=status,
        summary=f"{passed} of {len(every)} measures passed",
        speed=found,
        mode=(run.patched.compiling() if run.patched.on_gpu else run.patched).mode(plan.args),
    )


def step(plan: PerfPlan) -> StepSpec:
    """Its result is never saved, as it depends on what else the machine is doing."""
    return StepSpec("speed and memory", partial(_perform, plan), result=SpeedStep)
