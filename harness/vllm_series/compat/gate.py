"""The released gate's functions, from when it compared servers by their --generation-config."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from vllm_series.checks.accuracy import gate, lm_eval, sameness, samples, scoring, tasks
from vllm_series.checks.accuracy.noise import Noise
from vllm_series.checks.accuracy.observe import Look, Observer, Request
from vllm_series.checks.accuracy.plan import Plan
from vllm_series.checks.accuracy.samples import Sample, Scores
from vllm_series.checks.inputs import Inputs
from vllm_series.pins import gate as declarations
from vllm_series.pins.gate import Expect
from vllm_series.pins.project import Project
from vllm_series.report.results import Accuracy, Basis, Claim
from vllm_series.runtime.runtime import Runtime
from vllm_series.runtime.server import Server

Source = Literal["auto", "vllm"]
# Whether each document was answered rightly, keyed by its number, prompt hash and target hash.
Answers = dict[str, bool]

_FORMAT_1 = declarations.Format1Accuracy().as_gate()
PENALTY = _FORMAT_1.repetition_penalty


class LmEval:
    @staticmethod
    def run(env: Path, server: Server, dataset: tasks.Dataset, folder: Path) -> Answers:
        return _rights(lm_eval.evaluate(env, server, dataset, folder).samples)

    @staticmethod
    def read(log: Path, wanted_filter: str) -> Answers:
        return _rights(samples.read_task(log, wanted_filter)[0])

    @staticmethod
    def pair(before: Answers, after: Answers) -> tuple[list[bool], list[bool]]:
        samples.require_same_documents(before, after)
        return list(before.values()), [after[document] for document in before]


def _rights(found: Mapping[str, Sample]) -> Answers:
    return {key: sample.right for key, sample in found.items()}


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
    inputs = Inputs(logs / "inputs")
    observer = Observer(project, plan, declared, logs, inputs, inputs.store())

    def answers(runtime: Runtime, args: list[str], side: str) -> Answers:
        request = Request(tuple(args), Look.NONE, scored=True)
        found = observer.run(runtime.with_variables(variables), request, side)
        return _rights(found.scores[0].samples)

    before: dict[Source, Answers] = {}
    after: dict[Source, Answers] = {}
    source: Source
    for source in ("vllm", "auto"):
        (sides,) = (c for c in declared.compare if c.thresholds == source)
        before[source] = answers(unpatched, sides.unpatched, "unpatched")
        after[source] = answers(patched, sides.patched, "patched")
    settings = gate.scoring_for(observer, patched)
    return Runs(before, after, settings.device, settings.penalty)


def _scores(answers: Answers) -> Scores:
    return Scores({key: Sample(right, score=float(right)) for key, right in answers.items()})


def judge(plan: Plan, runs: Runs) -> Accuracy:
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
    scorer = scoring.Scoring(plan, runs.device, runs.penalty)
    (only_round,) = scoring.rounds(plan, noisy=False)
    found: list[Claim | str] = []
    for comparison, old, new in sides:
        before = _scores(runs.unpatched[old])
        after = _scores(runs.patched[new])
        paired = scorer.paired_claims(comparison, before, after, only_round)
        if Expect.SAME in comparison.expect:
            same = sameness.answers([before.samples], after.samples, Noise(), steady=True)
            found.append(gate.same_claim(comparison, {Basis.SCORES: same}))
        found += [*paired, *scorer.absolute_claims(comparison, before, after)]
    claims = [item for item in found if isinstance(item, Claim)]
    notes = [item for item in found if isinstance(item, str)]
    return Accuracy(plan.model, plan.dataset.name, claims, notes)
