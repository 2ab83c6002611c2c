"""The released gate's functions, from when it compared servers by their --generation-config."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from vllm_series.checks import saved
from vllm_series.checks.accuracy import gate, lm_eval
from vllm_series.checks.accuracy.lm_eval import Answers, Sample
from vllm_series.checks.accuracy.observe import Observed, Observer, Request
from vllm_series.checks.accuracy.plan import Plan
from vllm_series.pins import gate as declarations
from vllm_series.pins.gate import Expect
from vllm_series.pins.project import Project
from vllm_series.report.results import Accuracy, Claim
from vllm_series.runtime.runtime import Runtime

Source = Literal["auto", "vllm"]

_FORMAT_1 = declarations.Accuracy().as_gate()
PENALTY = _FORMAT_1.repetition_penalty


@dataclass(frozen=True)
class Runs:
    """Answers by where the server's defaults came from."""

    unpatched: Mapping[Source, Answers]
    patched: Mapping[Source, Answers]
    device: str
    penalty: float


def measure(
    project: Project,
    plan: Plan,
    unpatched: Runtime,
    patched: Runtime,
    logs: Path,
    variables: Mapping[str, str],
) -> Runs:
    declared = project.pin.gate if project.pin.gate.compare else _FORMAT_1
    observer = Observer(project, plan, declared, logs, saved.Store())
    unpatched, patched = unpatched.with_variables(variables), patched.with_variables(variables)
    before: dict[Source, Answers] = {}
    after: dict[Source, Answers] = {}
    source: Source
    for source in ("vllm", "auto"):
        (sides,) = (c for c in declared.compare if c.thresholds == source)
        old = observer.release(unpatched, Request(tuple(sides.unpatched), False, True))
        new = observer.run(patched, Request(tuple(sides.patched), False, True), "patched")
        before[source], after[source] = (lm_eval.rights(side.samples[0]) for side in (old, new))
    settings = gate.judge_for(observer, patched)
    return Runs(before, after, settings.device, settings.penalty)


def judge(plan: Plan, runs: Runs) -> Accuracy:
    def observed(answers: Answers) -> Observed:
        return Observed(samples=[{key: Sample(right) for key, right in answers.items()}])

    # These runs hold no measure of noise, so answers must be the same only where there is none.
    harmless = [Expect.SAME, Expect.NO_HARM] if runs.device == "cpu" else [Expect.NO_HARM]
    neutral, default, drop = _FORMAT_1.compare
    sides: list[tuple[declarations.Comparison, Source, Source]] = [
        (replace(neutral, expect=harmless), "vllm", "vllm"),
        (replace(default, expect=harmless), "auto", "auto")
        if "auto" in runs.unpatched
        else (replace(default, expect=[]), "vllm", "auto"),
        (drop, "vllm", "auto"),
    ]
    decide = gate.Judge(plan, [], runs.device, runs.penalty).claims
    found = [
        item
        for comparison, old, new in sides
        for item in decide(comparison, observed(runs.unpatched[old]), observed(runs.patched[new]))
    ]
    claims, notes = (
        [c for c in found if isinstance(c, Claim)],
        [n for n in found if isinstance(n, str)],
    )
    return Accuracy(plan.model, plan.dataset.task.name, claims, notes)
