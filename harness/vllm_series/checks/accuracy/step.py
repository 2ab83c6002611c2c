"""The step that runs the accuracy gate."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from vllm_series.build.runtime import Runtime
from vllm_series.checks.accuracy import gate, plan
from vllm_series.checks.accuracy.plan import Plan
from vllm_series.checks.accuracy.result import AccuracyStep
from vllm_series.checks.accuracy.servers import GateServers
from vllm_series.engine.report.results import Status
from vllm_series.engine.run import Run
from vllm_series.engine.step import Slots, StepSpec
from vllm_series.pins.pin import Engine


@dataclass(frozen=True)
class GateRun:
    """One run of the gate. On a card it is always compiled, as production is."""

    plan: Plan
    engine: Engine
    # Whether a CPU compiles too. That is slow, so only the first comparison is then made.
    rehearses_compiling: bool = False

    def runtime(self, run: Run, built: Runtime) -> Runtime:
        compiled = built.on_gpu or self.rehearses_compiling
        whole_card = self.plan.file is not None  # Its model was chosen to fit upstream's default.
        return run.for_servers(built, self.engine, compiled=compiled, whole_card=whole_card)

    def servers(self, run: Run, logs: Path) -> tuple[GateServers, list[str]]:
        """Return what starts its servers, and notes on the comparisons that it leaves out."""
        declared, notes = plan.declared(run.pin, self.plan, run.snapshot)
        if self.rehearses_compiling:
            declared = replace(declared, compare=[])
        traits = [*run.pin.config.live.traits, *self.engine.traits]
        made = GateServers(
            run.project, self.plan, declared, logs, run.inputs, run.store, traits, run.pool
        )
        made.prepare()
        return made, notes

    def _inputs(self, run: Run, logs: Path) -> list[str]:
        identity = self.runtime(run, run.patched).identity
        return [self.servers(run, logs)[0].key, repr(self.plan), identity]

    def _perform(self, run: Run, logs: Path) -> AccuracyStep:
        servers, notes = self.servers(run, logs)
        unpatched, patched = (self.runtime(run, built) for built in (run.unpatched, run.patched))
        with run.coverage.removed(run.patched) if patched.compiles else nullcontext():
            found = gate.run(servers, unpatched, run.coverage.recording(patched, logs), notes)
        held = [claim.verdict == Status.PASSED for claim in found.claims if claim.gated]
        file_args = self.plan.file.server_args if self.plan.file else []
        return AccuracyStep(
            status=gate.verdict(found),
            summary=f"{found.task}: {sum(held)} of {len(held)} claims hold",
            accuracy=found,
            mode=patched.mode([*file_args, *self.plan.args]),
        )

    def step(self, name: str) -> StepSpec:
        # Plain bytecode would keep a step beside it from recording. On a card, none is beside it.
        slots = Slots.ALL if self.rehearses_compiling else Slots.SHARED
        return StepSpec(name, self._perform, self._inputs, slots, AccuracyStep)
