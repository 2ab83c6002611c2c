"""Comparing two releases on real servers, with the steps of `eval` and `perf`."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import msgspec

from vllm_series.build.runtime import Runtime
from vllm_series.changes import outputs, replies
from vllm_series.changes.change import Change, How, Kind
from vllm_series.changes.sides import Side
from vllm_series.checks import pipeline
from vllm_series.checks.accuracy.plan import Plan
from vllm_series.checks.accuracy.servers import GateServers, RequestSet, Responses, ServerJob
from vllm_series.checks.options import Options
from vllm_series.checks.replies.servers import ApiServers, Baseline
from vllm_series.checks.speed import configs, limits, trial
from vllm_series.checks.speed import step as speed
from vllm_series.checks.speed.benchmark import Benchmark
from vllm_series.checks.speed.configs import ServerConfig
from vllm_series.checks.speed.measures import Measure
from vllm_series.checks.speed.stats import Rounds
from vllm_series.engine.report.results import Status
from vllm_series.engine.run import Run
from vllm_series.pins.gate import Gate
from vllm_series.serving.prompts import Prompt
from vllm_series.serving.server import ServerError, ServerKilledError
from vllm_series.system import console, process

T = TypeVar("T")

_SECONDS_FOR_SPEED = 600
OF_REPLIES = frozenset({Kind.REPLY, Kind.FIELD, Kind.OUTPUT})
OF_OUTPUTS = frozenset({Kind.OUTPUT, Kind.SCORE})


@dataclass
class Built:
    """One side, ready to serve."""

    name: str
    run: Run
    logs: Path
    # What its servers have answered, so that a bisect starts none twice.
    baselines: dict[tuple[str, ...], Baseline] = field(default_factory=dict)
    responses: Responses | None = None

    def runtime(self, *, compiled: bool = False) -> Runtime:
        built = self.run.patched
        engine = pipeline.DEFAULT_ENGINE
        return self.run.for_servers(built, engine, compiled=compiled and built.on_gpu)

    @cached_property
    def warm(self) -> Runtime:
        return self.run.pool.runtime(self.runtime())


@contextmanager
def built(side: Side, options: Options, logs: Path) -> Iterator[tuple[Built, pipeline.Pipeline]]:
    with pipeline.begin(side.project, options) as steps, steps.running(logs=logs) as run:
        with console.progress(f"Building {side.name}"):
            run.coverage.clear(run.patched)
        yield Built(side.name, run, logs), steps


@dataclass
class Comparison:
    """The old side is compared with one new side after another."""

    old: Built
    plan: Plan
    notes: list[str] = field(default_factory=list)

    def _on_both(self, work: Callable[[Built], T], new: Built) -> list[T]:
        return process.in_parallel(work, (self.old, new), self.old.run.patched.capacity())

    @cached_property
    def _model(self) -> Path:
        return self.old.run.inputs.model(self.plan.model)

    def _api(self, side: Built, without: Sequence[str]) -> ApiServers:
        """The pin's own arguments switch on routes that a release hides by default."""
        args = [*side.run.pin.config.live.server_args, *self.plan.args]
        return ApiServers(self._model, args, side.logs / "replies", False, without)

    def _baseline(self, without: Sequence[str]) -> Baseline:
        key = tuple(without)
        if key not in self.old.baselines:
            self.old.baselines[key] = self._api(self.old, without).baseline(self.old.warm)
        return self.old.baselines[key]

    def replies(self, new: Built) -> list[Change]:
        """Both get the requests that the old release takes, as its clients would send them."""
        before = self._baseline(())
        every = self._api(new, ()).features
        without = [name for name in every if name not in before.features]
        after = self._api(new, without).baseline(new.warm, before.questions)
        if after.features != before.features:
            without = [name for name in every if name not in after.features]
            before = self._baseline(without)
        if without:
            self.notes.append(f"The replies were compared without {', '.join(without)}.")
        died = f"it now dies on {console.some(after.fatal)}"
        fatal = [Change(Kind.REPLY, "the engine", How.CHANGED, died)] if after.fatal else []
        if not (questions := replies.differing(before, after)):
            return fatal
        firsts = {id(self.old): before, id(new): after}

        def unsteady(side: Built) -> set[str]:
            first = firsts[id(side)]
            few = msgspec.structs.replace(first, questions=questions)
            return replies.unsteady(first, self._api(side, without).ask(side.warm, few, "again"))

        if left_out := set[str]().union(*self._on_both(unsteady, new)):
            count = console.count(len(left_out), "probe")
            self.notes.append(f"{count} got other replies from one release's own two servers.")
        steady = [one for one in questions if one.name not in left_out]
        return [*fatal, *replies.compare(before, after, steady)]

    def _gate(self, side: Built) -> GateServers:
        run = side.run
        return GateServers(
            self.old.run.project,
            self.plan,
            Gate(),
            side.logs / "outputs",
            self.old.run.inputs,
            run.store,
            run.pin.config.live.traits,
            run.pool,
        )

    def prepare(self) -> None:
        self._gate(self.old).prepare()

    def outputs(self, new: Built) -> list[Change]:
        def observe(side: Built) -> Responses:
            if side.responses is None:
                gate = self._gate(side)
                job = ServerJob(tuple(self.plan.args), RequestSet.STANDARD, gate.can_score)
                side.responses = gate.run(side.runtime(compiled=True), job, "server", twice=True)
            return side.responses

        before, after = self._on_both(observe, new)
        requests = self._gate(self.old).requests(RequestSet.STANDARD)
        score, note = outputs.score(self.plan, before, after)
        self.notes += filter(None, [note])
        return [*outputs.compare(requests, before, after), *score]

    def speed(self, new: Built, prompts: Sequence[Prompt]) -> list[Change]:
        run = self.old.run
        on_gpu = run.patched.on_gpu
        made = configs.make(
            run.project, self._model, run.inputs.folder / "cheap", prompts, on_gpu=on_gpu
        )
        sides = [
            trial.Side(name, one.run.pool.runtime(one.runtime(compiled=True)), self.plan.args)
            for name, one in (("old", self.old), ("new", new))
        ]

        def one_start(
            config: ServerConfig, wanted: Sequence[Measure], number: int
        ) -> dict[Measure, Rounds]:
            start = trial.Trial(config, wanted, speed.MOST_SECONDS_FOR_ROUNDS, new.logs, number)
            both = start.side_by_side if run.patched.capacity() > 1 else start.one_by_one
            with console.progress(f"Timing the {config.name} servers, start {number}"):
                return both(*sides)

        measures = [measure for config in made for measure in config.measures]
        benchmark = Benchmark({one: limits.of(one, speed.MARGIN, []) for one in measures})
        benchmark.measure(made, one_start, _SECONDS_FOR_SPEED, stop_at_failure=False)
        found = []
        for result in map(benchmark.result, measures):
            name, before, after, ratio, interval, _, verdict = result.row
            figures = f"{before} before, {after} after; the ratio is {ratio} ({interval})"
            if result.verdict == Status.FAILED:
                found.append(Change(Kind.SPEED, name, How.CHANGED, figures))
            else:
                undecided = ", which decides nothing" if verdict == Status.INCONCLUSIVE else ""
                self.notes.append(f"{name}: {figures}{undecided}.")
        return found

    def with_side(self, new: Built, kinds: Collection[Kind]) -> list[Change]:
        """Return the changes of these kinds, apart from speed."""
        steps = [(OF_REPLIES, self.replies), (OF_OUTPUTS, self.outputs)]
        wanted = [step for own, step in steps if own & set(kinds)]
        self.prepare()
        try:
            with console.progress(f"Comparing the servers of {self.old.name} and {new.name}"):
                # The replies are asked of one side after the other, which leaves a core free.
                at_once = min(self.old.run.patched.capacity(), len(wanted)) or 1
                found = process.in_parallel(lambda step: step(new), wanted, at_once)
        except ServerError as error:
            if isinstance(error, ServerKilledError) or not error.log.is_relative_to(new.logs):
                raise
            lines = process.tail(error.output, 6).splitlines()
            detail = f"it exits with these arguments and this model; see {error.log}"
            return [Change(Kind.REPLY, "the server", How.REMOVED, detail, lines, yours=True)]
        return [one for own in found for one in own]
