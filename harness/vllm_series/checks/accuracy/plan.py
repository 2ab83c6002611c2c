"""What the gate will run: its options, and the comparisons that follow from them and the pin."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from vllm_series.checkout import base
from vllm_series.checks.accuracy import prompts as prompt_files
from vllm_series.checks.accuracy import stats, tasks, thresholds
from vllm_series.checks.accuracy.prompts import Prompt
from vllm_series.pins.gate import Comparison, Expect, Gate
from vllm_series.pins.pin import Pin
from vllm_series.pins.project import Project
from vllm_series.system import hints
from vllm_series.system.errors import UsageError
from vllm_series.system.git import Git

FIRST = "with the same arguments"

# The gate must be able to find and call the servers that it starts.
_RESERVED = ("--host", "--port", "--uds", "--served-model-name", "--api-key", "--model")


@dataclass(frozen=True)
class Plan:
    model: str
    dataset: tasks.Dataset
    design: stats.Design
    thresholds: thresholds.Thresholds
    prompts: Sequence[Prompt] = field(default_factory=prompt_files.built_in)
    # The user's own arguments for every server.
    args: Sequence[str] = ()


def plan(
    project: Project,
    *,
    model: str | None = None,
    task: str = "recall",
    data: Path | None = None,
    limit: int | None = None,
    prompts: Path | None = None,
    args: Sequence[str] = (),
    **design: float,
) -> Plan:
    """Check the gate's options. All that can be refused is refused here, before a server starts."""
    if taken := [flag for flag in map(_flag, args) if flag in _RESERVED]:
        raise UsageError(
            f"{hints.option('args')} cannot set {taken[0]}, which the gate sets itself"
        )
    return Plan(
        model or project.model,
        tasks.load(task, data, limit),
        stats.Design(**design),
        thresholds.load(project.resource("ci/thresholds.toml")),
        prompt_files.load(prompts) if prompts else prompt_files.built_in(),
        list(args),
    )


def declared(pin: Pin, repo: Git, tree: str) -> tuple[Gate, list[str]]:
    """Return the pin's [gate] if it applies to the series in `tree`; else an empty one, and why."""
    text = pin.gate.if_series_mentions
    if not text or text in repo("diff-tree", "-r", "-p", "-U0", base.TAG, tree):
        return pin.gate, []
    note = f"The pin's own comparisons were not run: they are for a series that mentions {text!r}."
    return Gate(), [note] if pin.config.gate else []


def _flag(word: str) -> str:
    return word.partition("=")[0].replace("_", "-") if word.startswith("--") else ""


def _without(args: Sequence[str], flags: set[str]) -> list[str]:
    kept, dropping = [], False
    for word in args:
        dropping = _flag(word) in flags if _flag(word) else dropping
        kept += [] if dropping else [word]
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
    theirs = {_flag(word) for c in gate.compare for word in (*c.unpatched, *c.patched)} - {""}
    rest = _without(args, theirs)
    return [
        Comparison(FIRST, expect, both, both),
        *(
            replace(c, unpatched=[*c.unpatched, *rest], patched=[*c.patched, *rest])
            for c in gate.compare
        ),
    ]
