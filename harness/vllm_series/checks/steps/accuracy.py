"""The step that runs the accuracy gate."""

from pathlib import Path

from vllm_series.checks.accuracy import gate, plan
from vllm_series.checks.accuracy.observe import Observer
from vllm_series.checks.accuracy.plan import Plan
from vllm_series.checks.steps.run import Run
from vllm_series.checks.steps.step import Result, Slots, StepSpec
from vllm_series.pins.pin import Engine
from vllm_series.report.results import Status


def observer(run: Run, chosen: Plan, engine: Engine, logs: Path) -> tuple[Observer, list[str]]:
    """Return what starts the gate's servers, and notes on the comparisons that it leaves out."""
    declared, notes = plan.declared(run.pin, chosen, run.snapshot.repo, run.snapshot.tip.tree)
    traits = [*run.pin.config.live.traits, *engine.traits]
    made = Observer(run.project, chosen, declared, logs, run.inputs, run.store, traits, run.pool)
    _ = made.key  # Download and install now, rather than in each of the gate's threads.
    return made, notes


def step(name: str, chosen: Plan, engine: Engine) -> StepSpec:
    def inputs(run: Run, logs: Path) -> list[str]:
        servers = run.for_servers(run.patched, engine)
        return [observer(run, chosen, engine, logs)[0].key, repr(chosen), servers.identity]

    def perform(run: Run, logs: Path) -> Result:
        watcher, notes = observer(run, chosen, engine, logs)
        unpatched, patched = (run.for_servers(r, engine) for r in (run.unpatched, run.patched))
        found = gate.run(watcher, unpatched, run.tracer.recording(patched, logs), notes)
        held = [claim.verdict == Status.PASSED for claim in found.claims if claim.gated]
        summary = f"{found.task}: {sum(held)} of {len(held)} claims hold"
        return Result(gate.verdict(found), summary, accuracy=found)

    return StepSpec(name, perform, inputs, Slots.SHARED)
