"""What the gate will run: its options, and the comparisons that follow from them and the pin.

All that can be refused is refused here, before a server starts.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from vllm_series.build import environment, models
from vllm_series.checks.accuracy import gsm8k, named, stats, tasks, thresholds, upstream_config
from vllm_series.checks.accuracy.config_file import AccuracyFile
from vllm_series.checks.accuracy.named import Named
from vllm_series.engine.run import Snapshot
from vllm_series.pins.gate import Comparison, Expect, Gate
from vllm_series.pins.pin import Pin
from vllm_series.pins.project import Project
from vllm_series.serving import prompts as prompt_files
from vllm_series.serving.prompts import Prompt
from vllm_series.system import hints
from vllm_series.system.errors import SeriesError, UsageError

# The gate must be able to find and call the servers that it starts.
_RESERVED = ("--host", "--port", "--uds", "--served-model-name", "--api-key", "--model")


_USUAL_CONTEXT = 2048


class DefaultComparison(Comparison, frozen=True):
    """The comparison that every series gets, in which both servers have the same arguments."""


@dataclass(frozen=True)
class Plan:
    model: str
    dataset: tasks.Dataset | Named | gsm8k.Questions
    design: stats.Design
    thresholds: thresholds.Thresholds
    prompts: Sequence[Prompt] = field(default_factory=prompt_files.built_in)
    # The user's own arguments for every server.
    args: Sequence[str] = ()
    # The file of upstream's form that it follows, if any.
    file: AccuracyFile | None = None

    def context(self, model: Path) -> int:
        """Return the context of its servers: what the task needs, as far as the model has it."""
        needed = max(_USUAL_CONTEXT, self.dataset.context if isinstance(self.dataset, Named) else 0)
        return min(needed, models.context_length(model) or needed)


def _dataset(
    pin: Pin, task: str, data: Path | None, limit: int | None, include_path: Path | None
) -> tasks.Dataset | Named:
    if task in tasks.TASKS and not include_path:
        return tasks.load(task, data, limit)
    tasks.require_usable_limit(limit)
    names = list(dict.fromkeys(name.strip() for name in task.split(",")))
    return named.load(Named(names, limit, include_path, data), environment.ensure(pin, "eval"))


def plan(
    project: Project,
    *,
    model: str | None = None,
    task: str = "recall",
    data: Path | None = None,
    limit: int | None = None,
    prompts: Path | None = None,
    args: Sequence[str] = (),
    include_path: Path | None = None,
    **design: float,
) -> Plan:
    """Return the plan for one model and task."""
    if taken := [flag for flag in map(_flag, args) if flag in _RESERVED]:
        raise UsageError(
            f"{hints.option('args')} cannot set {taken[0]}, which the gate sets itself"
        )
    made = Plan(
        models.at_revision(model or project.model, args),
        design=stats.Design(**design),
        thresholds=thresholds.load(project.resource("ci/thresholds.toml")),
        prompts=prompt_files.load(prompts) if prompts else prompt_files.built_in(),
        args=list(args),
        dataset=_dataset(project.pin, task, data, limit, include_path),
    )
    _require_context(made)
    return made


def _require_context(chosen: Plan) -> None:
    """lm_eval would cut the prompts to fit, or fail once the servers are up."""
    if not isinstance(chosen.dataset, Named):
        return
    found = chosen.dataset.found
    words = [part for word in chosen.args for part in word.replace("_", "-").split("=", 1)]
    given = [value for flag, value in itertools.pairwise(words) if flag == "--max-model-len"]
    if given and given[-1].isdigit():
        context = int(given[-1])
    else:
        context = chosen.context(models.fetch(chosen.model))
    if found.prompt_words + found.reply_tokens > context:
        raise UsageError(
            f"{chosen.dataset.name} has a prompt of {found.prompt_words} words and asks for "
            f"{found.reply_tokens} tokens, and the context of {chosen.model} is {context} tokens",
            f"Give a {hints.option('model')} with a longer context, or another task.",
        )


def _require_metrics(file: AccuracyFile, dataset: Named) -> None:
    for expected in file.expected:
        known = dataset.found.metrics.get(expected.task, [])
        if expected.metric not in known:
            raise SeriesError(
                f"{file.path}: the task {expected.task} has no metric {expected.metric!r}",
                f"It has: {'; '.join(known) or 'none of its own'}.",
            )


def from_config(
    pin: Pin, usual: Plan, config: Path, data: Path | None, include_path: Path | None
) -> list[Plan]:
    """Return a plan for each of upstream's files in `config`. What they do not say is `usual`."""
    plans = []
    for file in upstream_config.read(config, pin):
        if taken := [flag for flag in map(_flag, file.server_args) if flag in _RESERVED]:
            raise SeriesError(f"{file.path} sets {taken[0]}, which the gate sets itself")
        dataset: Named | gsm8k.Questions
        if isinstance(file.dataset, gsm8k.Questions):
            dataset = gsm8k.with_data(file.dataset, pin, data)
        else:
            wanted = dataclasses.replace(file.dataset, data=data, include_path=include_path)
            dataset = named.load(wanted, environment.ensure(pin, "eval"))
            _require_metrics(file, dataset)
        plans.append(dataclasses.replace(usual, model=file.model, dataset=dataset, file=file))
    for chosen in plans:
        models.fetch(chosen.model)
    return plans


def declared(pin: Pin, chosen: Plan, series: Snapshot) -> tuple[Gate, list[str]]:
    """Return the part of the pin's [gate] that applies to the series, with notes."""
    if not series.mentions(pin.gate.if_series_mentions):
        text = pin.gate.if_series_mentions
        note = (
            f"The pin's own comparisons were not run: they are for a series that mentions {text!r}."
        )
        return Gate(), [note] if pin.config.gate else []
    if chosen.file:
        note = f"{chosen.file.path.name} takes the place of the pin's own comparisons."
        kept = replace(pin.gate, compare=[], repetition_penalty=None)
        return kept, [note] if pin.gate.compare else []
    return pin.gate, []


def _flag(word: str) -> str:
    return word.partition("=")[0].replace("_", "-") if word.startswith("--") else ""


def _without(args: Sequence[str], flags: set[str]) -> list[str]:
    kept = []
    dropping = False
    for word in args:
        if _flag(word):
            dropping = _flag(word) in flags
        if not dropping:
            kept.append(word)
    return kept


def comparisons(gate: Gate, args: Sequence[str]) -> list[Comparison]:
    """Return the first comparison, which every series gets, and then the pin's own.

    All get the user's `args`, except that the pin's own keep the flags which they are about.
    """
    scored = any(Expect.NO_HARM in comparison.expect for comparison in gate.compare)
    both = [*gate.args, *args]
    expect = (
        [Expect.SAME] if scored and not gate.outputs_may_differ else [Expect.SAME, Expect.NO_HARM]
    )
    declared_flags = {_flag(word) for c in gate.compare for word in (*c.unpatched, *c.patched)} - {
        ""
    }
    rest = _without(args, declared_flags)
    return [
        DefaultComparison("with the same arguments", expect, both, both),
        *(
            replace(c, unpatched=[*c.unpatched, *rest], patched=[*c.patched, *rest])
            for c in gate.compare
        ),
    ]
