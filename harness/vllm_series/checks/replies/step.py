"""The step that compares the patched server's replies with the release's, over the whole API."""

import glob
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import tomlkit
from msgspec.structs import replace

from vllm_series.build import models
from vllm_series.build.runtime import Runtime
from vllm_series.checks.replies import judging, probes, replies
from vllm_series.checks.replies.judging import Judge
from vllm_series.checks.replies.replies import Flat
from vllm_series.checks.replies.servers import ApiServers, Baseline
from vllm_series.engine import bisect, cache_key
from vllm_series.engine.report import results
from vllm_series.engine.report.results import Case, Status, Step
from vllm_series.engine.run import Run
from vllm_series.engine.step import Slots, StepSpec
from vllm_series.pins.gate import Gate
from vllm_series.pins.pin import Engine
from vllm_series.system import console, files


class RepliesStep(Step):
    noun = "API probe"

    kind: str = "api"


@dataclass(frozen=True)
class _Comparison:
    run: Run
    model: str
    args: Sequence[str]
    logs: Path
    pooling: bool
    # The places at which the replies to the failed probes differ.
    differing: set[str] = field(default_factory=set)

    @cached_property
    def gate(self) -> Gate:
        declared = self.run.pin.gate
        return declared if self.run.snapshot.mentions(declared.if_series_mentions) else Gate()

    @cached_property
    def _original(self) -> Path:
        return self.run.inputs.model(self.model)

    @cached_property
    def _sampling(self) -> dict[str, object]:
        """The model is given sampling defaults, as most have, so that a change to those shows."""
        return {**self.run.project.defaults.bench.sampling} | models.generation_config(
            self._original
        )

    @cached_property
    def _args(self) -> list[str]:
        args = [*self.run.pin.config.live.server_args, *self.gate.args, *self.args]
        if self.pooling:
            series = self.run.snapshot
            flags = series.repo.read(series.base, "vllm/engine/arg_utils.py") or b""
            ways = probes.load().pooling_args
            args += next((way for way in ways if way[0].encode() in flags), ways[0])
        return args

    @property
    def key(self) -> str:
        return files.digest(self._original.parent.name, repr((self._sampling, self._args)))

    @cached_property
    def servers(self) -> ApiServers:
        model = models.variant(
            self._original, self.run.inputs.folder / f"for-{self.logs.name}", self._sampling
        )
        return ApiServers(model, self._args, self.logs, self.pooling)

    def _ready(self, runtime: Runtime) -> Runtime:
        return self.run.pool.runtime(self.run.for_servers(runtime, Engine({})))

    @cached_property
    def baseline(self) -> Baseline:
        release = self.run.unpatched
        return self.run.store.get(
            "unpatched-api",
            files.digest(
                cache_key.key(self.run.inputs, self.run.pin, release),
                self.run.for_servers(release, Engine({})).identity,
                self.run.snapshot.base,
                self.key,
            ),
            Baseline,
            lambda: self.servers.baseline(self._ready(release)),
            worth_keeping=_was_answered,
        )[0]

    def _ask(self, runtime: Runtime, name: str, alone: Collection[str] = ()) -> dict[str, Flat]:
        return self.servers.ask(self._ready(runtime), self.baseline, name, alone)

    def _faults(self, patched: dict[str, Flat]) -> dict[str, list[str]]:
        judge = Judge(self.gate)
        found = {
            one.name: judge.faults(one, self.baseline.replies[one.name], patched[one.name])
            for one in self.baseline.questions
        }
        return {name: faults for name, faults in found.items() if faults}

    def _blame(self, names: list[str]) -> dict[str, int]:
        def faulty_at(built: Runtime, number: int, _faults: list[str]) -> dict[str, bool]:
            faults = self._faults(self._ask(built, f"patch-{number}"))
            return {name: name in faults for name in names}

        found = bisect.blame(self.run, self.logs.name, names, faulty_at)
        return {name: found.patch(name) for name in names}

    def cases(self) -> list[Case]:
        """A probe fails only if the release agrees with itself, and the series differs twice."""
        release = self.baseline.replies
        patched = self._ask(self.run.coverage.recording(self.run.patched, self.logs), "patched")
        again = release
        faults = self._faults(patched)
        if faults:
            with console.progress("Some replies differ; asking both servers again"):
                again = self._ask(self.run.unpatched, "unpatched-again", alone=faults)
                second = self._ask(self.run.patched, "patched-again")
            patched |= {name: second[name] for name in faults}
            faults = self._faults(patched)
        unsteady = {name for name in release if replies.differing(release[name], again[name])}
        confirmed = [name for name in faults if name not in unsteady]
        for name in confirmed:
            places = replies.differing(release[name], patched[name])
            self.differing.update(place.removeprefix(replies.STREAMED) for place in places)
        patches = self._blame(confirmed) if confirmed else {}
        cases = []
        for one in self.baseline.questions:
            name = one.name
            if name in unsteady:
                cases.append(judging.unsteady(one))
            elif name in faults:
                cases.append(replace(judging.failed(one, faults[name]), patch=patches[name]))
            else:
                control = self.baseline.controls[name]
                cases.append(
                    Judge(self.gate).without_fault(one, release[name], control, patched[name])
                )
        return cases

    def gaps(self) -> list[Case]:
        """Return a skip for each thing that could not be compared on this release."""
        dropped = [n for n in self.servers.features if n not in self.baseline.features]
        reasons = dict.fromkeys(dropped, "the release does not serve with it here")
        reasons |= dict.fromkeys(self.baseline.fatal, "the release's own engine dies on it here")
        if self.baseline.one_at_a_time:
            reasons["requests in one batch"] = "the release's own engine dies on them here"
        reasons |= dict.fromkeys(self.baseline.lacking, "the release has no such route or field")
        reasons |= dict.fromkeys(self.baseline.unprobed, "no probe tests this request field")
        return [
            Case(name, Status.SKIPPED, detail=why, excused=True) for name, why in reasons.items()
        ]


def _how_to_declare(run: Run, failed: Sequence[Case], places: Iterable[str]) -> str:
    table = {
        "probes": [glob.escape(case.id) for case in failed],
        "at": sorted(places),
        "why": "say why",
    }
    text = tomlkit.dumps({"gate": {"api_differs": [table]}})
    return f"If the series means to change that, add this to {run.pin.file}:\n\n{text}"


def _was_answered(found: Baseline) -> bool:
    return all(isinstance(reply[replies.STATUS], int) for reply in found.replies.values())


def step(model: str, args: Sequence[str], *, pooling: bool = False) -> StepSpec:
    def inputs(run: Run, logs: Path) -> list[str]:
        comparison = _Comparison(run, model, args, logs, pooling)
        return [
            comparison.key,
            run.snapshot.base,
            run.for_servers(run.patched, Engine({})).identity,
        ]

    def perform(run: Run, logs: Path) -> RepliesStep:
        comparison = _Comparison(run, model, args, logs, pooling)
        with console.progress("Comparing replies over the API"):
            if not comparison.baseline.questions:
                return RepliesStep.nothing_to_do("the release's /openapi.json lists no known route")
            cases = comparison.cases() + comparison.gaps()
        found = replace(RepliesStep.of_tests(cases), mode=run.patched.mode())
        if results.failures(cases):
            return replace(
                found, detail=_how_to_declare(run, results.failures(cases), comparison.differing)
            )
        if found.status != Status.PASSED:
            return RepliesStep.nothing_to_do("no reply could be compared", cases)
        return found

    def explain(_run: Run) -> list[str]:
        data = probes.load()
        return [f"{len(data.probes)} probes, on those of {len(data.routes)} routes that they fit"]

    def is_wanted(run: Run) -> bool:
        changed = run.snapshot.repo.changed(run.snapshot.base, run.snapshot.tip.id)
        return not pooling or any(
            replies.matches(path, probes.load().pooling_paths) for path in changed
        )

    name = "API replies, pooling" if pooling else "API replies"
    return StepSpec(
        name, perform, inputs, Slots.SHARED, RepliesStep, is_wanted=is_wanted, explain=explain
    )
