"""The step that finds the first patch at which a comparison of the gate fails.

Uncommitted changes count as one last patch. It steps over the change that a comparison declares,
and over a patch at which the server does not start.
"""

from pathlib import Path

from msgspec.structs import replace

from vllm_series.build.runtime import Runtime
from vllm_series.checks.accuracy import gate, plan
from vllm_series.checks.accuracy.result import Accuracy, AccuracyStep, Basis, Claim
from vllm_series.checks.accuracy.servers import GateServers
from vllm_series.checks.accuracy.step import GateRun
from vllm_series.engine import bisect
from vllm_series.engine.report.results import Status, Step
from vllm_series.engine.run import Run
from vllm_series.engine.step import StepSpec
from vllm_series.pins.gate import Comparison, Expect
from vllm_series.series import patch_files
from vllm_series.serving.server import ServerError


def _failed(servers: GateServers, found: Accuracy) -> tuple[Comparison, Claim] | None:
    """Return the first comparison with a failed claim, cut down to what that claim needs."""
    by_name = {c.name: c for c in plan.comparisons(servers.gate, servers.plan.args)}
    for claim in filter(_blames_a_patch, found.claims):
        comparison = by_name[claim.comparison]
        if claim.basis == Basis.OUTPUTS:
            return replace(comparison, expect=[Expect.SAME], thresholds=""), claim
        return comparison, claim
    return None


def _blames_a_patch(claim: Claim) -> bool:
    return claim.gated and claim.verdict == Status.FAILED and claim.basis != Basis.RELEASE


def _bisect(
    run: Run, servers: GateServers, gate_run: GateRun, failed: Comparison, claim: Claim
) -> Step:
    subjects = run.snapshot.subjects
    slugs = [patch_files.slug(subject) for subject in subjects]
    declared = slugs.index(failed.patch) + 1 if failed.patch in slugs else 0
    claims = {len(subjects): claim}
    release = gate.Side("unpatched", gate_run.runtime(run, run.unpatched), is_release=True)

    def fails_at(built: Runtime, number: int, _faults: list[str]) -> dict[str, bool]:
        here = failed
        if number < declared:  # Until then, the series should do as the release does.
            expect = [Expect.NO_HARM if e == Expect.DROP else e for e in failed.expect]
            here = replace(failed, patched=failed.unpatched, expect=expect, thresholds="")
        patched = gate.Side(f"patch-{number}", gate_run.runtime(run, built))
        made = gate.Comparer(servers, [here], release, patched).claims()
        if bad := [one for one in made if isinstance(one, Claim) and _blames_a_patch(one)]:
            claims[number] = bad[0]
        return {claim.name: bool(bad)}

    found = bisect.blame(run, "bisect", [claim.name], fails_at)
    suspects = found.suspects[claim.name]
    lines = []
    if declared:
        lines.append(f"Stepped over what the pin declares that patch {declared} changes.")
    for number, error in found.errors.items():
        why = "the server does not start" if isinstance(error, ServerError) else "it cannot be run"
        lines.append(f"Stepped over patch {number}, at which {why}.")
    lines += [claims[suspects[-1]].headline, *claims[suspects[-1]].evidence]
    named = [f'patch {number}, "{subjects[number - 1]}"' for number in suspects]
    summary = f"the gate first fails at {' or '.join(named)}"
    detail = "\n".join([f"\nBisected: {summary}", *(f"  {line}" for line in lines)])
    return Step(status=Status.FAILED, summary=summary, detail=detail)


def step(name: str, gate_step: StepSpec, gate_run: GateRun) -> StepSpec:
    """It runs only if `gate_step` fails."""

    def gated(run: Run) -> AccuracyStep:
        done = (step for step in run.report.steps if isinstance(step, AccuracyStep))
        return next(step for step in done if step.name == gate_step.name)

    def perform(run: Run, logs: Path) -> Step:
        if (found := gated(run).accuracy) and run.snapshot.history:
            servers = gate_run.servers(run, logs)[0]
            if failure := _failed(servers, found):
                return _bisect(run, servers, gate_run, *failure)
        return Step(status=Status.SKIPPED, summary="there is no failed comparison to bisect")

    return StepSpec(name, perform, is_wanted=lambda run: gated(run).status == Status.FAILED)
