"""The step that runs the accuracy gate."""

from pathlib import Path

from vllm_series.checks.accuracy import gate, plan
from vllm_series.checks.accuracy.plan import Plan
from vllm_series.checks.accuracy.result import AccuracyStep
from vllm_series.checks.accuracy.servers import GateServers
from vllm_series.engine.report.results import Status
from vllm_series.engine.run import Run
from vllm_series.engine.step import Slots, StepSpec
from vllm_series.pins.pin import Engine


def servers_for(
    run: Run, chosen: Plan, engine: Engine, logs: Path
) -> tuple[GateServers, list[str]]:
    """Return what starts the gate's servers, and notes on the comparisons that it leaves out."""
    declared, notes = plan.declared(run.pin, chosen, run.snapshot)
    traits = [*run.pin.config.live.traits, *engine.traits]
    made = GateServers(run.project, chosen, declared, logs, run.inputs, run.store, traits, run.pool)
    made.prepare()
    return made, notes


def step(name: str, chosen: Plan, engine: Engine) -> StepSpec:
    def inputs(run: Run, logs: Path) -> list[str]:
        servers = run.for_servers(run.patched, engine)
        return [servers_for(run, chosen, engine, logs)[0].key, repr(chosen), servers.identity]

    def perform(run: Run, logs: Path) -> AccuracyStep:
        watcher, notes = servers_for(run, chosen, engine, logs)
        unpatched, patched = (run.for_servers(r, engine) for r in (run.unpatched, run.patched))
        found = gate.run(watcher, unpatched, run.coverage.recording(patched, logs), notes)
        held = [claim.verdict == Status.PASSED for claim in found.claims if claim.gated]
        summary = f"{found.task}: {sum(held)} of {len(held)} claims hold"
        return AccuracyStep(status=gate.verdict(found), summary=summary, accuracy=found)

    return StepSpec(name, perform, inputs, Slots.SHARED, AccuracyStep)
