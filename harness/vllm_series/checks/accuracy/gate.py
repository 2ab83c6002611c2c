"""The accuracy gate: which servers are compared, and what is claimed of them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from vllm_series.checks.accuracy import lm_eval, stats, tasks, thresholds
from vllm_series.checks.accuracy.lm_eval import Answers
from vllm_series.checks.accuracy.tasks import Dataset
from vllm_series.pins.project import Project
from vllm_series.report.results import Accuracy, Claim, Status
from vllm_series.runtime import environment, models, server
from vllm_series.runtime.runtime import Runtime
from vllm_series.system import cache, console, files, process

PENALTY = 1.1

Source = Literal["auto", "vllm"]


@dataclass(frozen=True)
class Plan:
    model: str
    dataset: Dataset
    design: stats.Design
    thresholds: thresholds.Thresholds


def plan(
    project: Project,
    *,
    model: str = models.SMALL,
    task: str = "recall",
    data: Path | None = None,
    limit: int | None = None,
    **design: float,
) -> Plan:
    """Everything that can be refused is checked here, before any server starts."""
    known = thresholds.load(project.resource("ci/thresholds.toml"))
    return Plan(model, tasks.load(task, data, limit), stats.Design(**design), known)


@dataclass(frozen=True)
class Runs:
    """Answers by where the server's defaults came from."""

    unpatched: Mapping[Source, Answers]
    patched: Mapping[Source, Answers]
    device: Literal["cpu", "cuda"]
    penalty: float


def measure(
    project: Project,
    plan: Plan,
    unpatched: Runtime,
    patched: Runtime,
    logs: Path,
    variables: Mapping[str, str],
) -> Runs:
    env = environment.ensure(project.pin, "eval")
    original = models.fetch(plan.model)
    config = models.generation_config(original)
    if config.get("repetition_penalty") in (None, 1):
        config["repetition_penalty"] = PENALTY
    model = models.variant(original, project.work / "eval-model", config)

    def answers(runtime: Runtime, side: str, source: Source, default: Source) -> Answers:
        args = ["--max-model-len", str(lm_eval.CONTEXT)]
        args += [] if source == default else ["--generation-config", source]
        folder = logs / f"{side}-{source}"
        with server.start(runtime, model, args, folder / "server.log", variables) as running:
            return lm_eval.run(env, running, plan.dataset, folder)

    base_default = project.pin.config.accuracy.base_default

    def baseline(source: Source) -> Answers:
        def make(folder: Path) -> None:
            found = answers(unpatched, "unpatched", source, base_default)
            files.write(folder / "answers.json", json.dumps(found))

        weights = [
            (p.name, p.stat().st_size, p.stat().st_mtime) for p in sorted(original.iterdir())
        ]
        inputs = (project.pin.base_key, unpatched.identity, env.name, plan.dataset.identity)
        settings = (str(original), weights, config, source, base_default, variables)
        key = files.digest(*inputs, repr(settings), files.sha256(Path(lm_eval.__file__)))
        saved = cache.entry("unpatched-answers", key, make) / "answers.json"
        return dict(json.loads(saved.read_bytes()))

    both: tuple[Source, ...] = ("vllm", "auto")
    before = [source for source in both if source in ("vllm", base_default)]
    jobs = [partial(baseline, source) for source in before]
    jobs += [partial(answers, patched, "patched", source, "auto") for source in both]
    with console.progress(f"lm_eval {plan.dataset.task.name}, unpatched and patched"):
        # Three runs on two cores end sooner together than with the third alone.
        found = process.in_parallel(lambda job: job(), jobs, patched.capacity(per_core=2))
    return Runs(
        unpatched=dict(zip(before, found, strict=False)),
        patched=dict(zip(both, found[len(before) :], strict=True)),
        device="cuda" if patched.on_gpu else "cpu",
        penalty=float(str(config["repetition_penalty"])),
    )


def judge(plan: Plan, runs: Runs) -> Accuracy:
    task, design = plan.dataset.task, plan.design
    label = {"vllm": "--generation-config vllm", "auto": "the default"}
    claims, notes = [], []
    for source, before in runs.unpatched.items():
        paired = stats.compare(*lm_eval.pair(before, runs.patched[source]), design)
        name = f"No harm with {label[source]}"
        claims.append(Claim(name, *stats.no_harm(paired, design), paired=paired))

    paired = stats.compare(*lm_eval.pair(runs.unpatched["vllm"], runs.patched["auto"]), design)
    gated = thresholds.Calibrated(plan.model, task.name) in plan.thresholds.calibrated
    claims.append(Claim("The defaults arrive", *stats.drop_expected(paired, design), gated, paired))
    if not gated:
        notes.append('This model and task are not calibrated: "The defaults arrive" is not gated.')

    for source, answers in runs.patched.items():
        settings = thresholds.Settings(
            runs.device, source, runs.penalty, task.fewshot, task.version
        )
        score = sum(answers.values()) / len(answers)
        if threshold := plan.thresholds.find(plan.model, task.name, len(answers), settings):
            claims.append(threshold.judge(f"Score with {label[source]}", score))
        else:
            notes.append(
                f"No absolute threshold matches the run with {label[source]} "
                f"(score {score:.3f}), so the paired test alone decides."
            )
    return Accuracy(plan.model, task.name, claims, notes)


def verdict(accuracy: Accuracy) -> Status:
    verdicts = {claim.verdict for claim in accuracy.claims if claim.gated}
    return (
        Status.FAILED
        if Status.FAILED in verdicts
        else Status.PASSED
        if verdicts == {"passed"}
        else Status.INCONCLUSIVE
    )
