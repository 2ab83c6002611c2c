"""Reading lm_eval's logs: its answer to each document, and its own figures for each task."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from vllm_series.system.errors import SeriesError


class Sample(Struct, frozen=True):
    """One document: whether it was answered rightly, the answer, and the end of its prompt."""

    right: bool
    answer: str = ""
    prompt: str = ""
    # Its score, where higher is better. None if the task has only figures for a whole corpus.
    score: float | None = None
    # For a task that is scored by log likelihood, that of each choice.
    likelihoods: tuple[float, ...] = ()

    def __str__(self) -> str:
        shown = ", ".join(f"{value:.4f}" for value in self.likelihoods) or repr(self.answer)
        if self.score in (0, 1):
            return f"{shown} ({'right' if self.right else 'wrong'})"
        return shown


class Scores(Struct, frozen=True):
    """One run of lm_eval."""

    samples: dict[str, Sample]
    # By task or group, then by a metric's name as in "acc,none".
    metrics: dict[str, dict[str, Any]] = {}
    # The metrics that the samples' scores are from.
    scored_by: list[str] = []


def require_same_documents(before: Mapping[str, object], after: Mapping[str, object]) -> None:
    if unpaired := before.keys() ^ after.keys():
        raise SeriesError(
            f"the two runs did not see the same prompts and targets ({len(unpaired)} differ)",
            "Their scores cannot be compared. Did the data change between them?",
        )


def _is_perplexity(metric: str) -> bool:
    """For these, lm_eval logs each document's log likelihood, and not its perplexity."""
    return metric in ("perplexity", "word_perplexity", "byte_perplexity", "bits_per_byte")


def _score(row: Mapping[str, Any], metric: str, higher_is_better: bool) -> float | None:
    match row.get(metric):
        case int(value) | float(value):
            return float(value if higher_is_better or _is_perplexity(metric) else -value)
        case [float(likelihood), int(length)] if _is_perplexity(metric):
            return likelihood / max(length, 1)
    return None


def _sample(row: Mapping[str, Any], score: float | None, *, generated: bool) -> Sample:
    prompt = row.get("arguments", {}).get("gen_args_0", {}).get("arg_0", "")[-500:]
    replies = row.get("filtered_resps", [])
    if generated:
        return Sample(score == 1, "".join(map(str, replies)), prompt, score)
    likelihoods = (float(reply[0] if isinstance(reply, list) else reply) for reply in replies)
    return Sample(score == 1, "", prompt, score, tuple(likelihoods))


def read_task(
    log: Path,
    wanted_filter: str | None,
    higher_is_better: Mapping[str, bool] | None = None,
    *,
    generated: bool = True,
) -> tuple[dict[str, Sample], str]:
    """Return one task's samples, and the metric that scores them.

    That is its first metric which gives each document a number, with any perplexity last. With no
    `wanted_filter`, the task's first filter is used.
    """
    with log.open(encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    rows = [row for row in rows if row["filter"] == (wanted_filter or rows[0]["filter"])]
    if not rows:
        raise SeriesError(f"lm_eval scored no document in {log}")
    names: Sequence[str] = sorted(rows[0].get("metrics", ["exact_match"]), key=_is_perplexity)
    metric = next((name for name in names if _score(rows[0], name, True) is not None), "")
    upwards = (higher_is_better or {}).get(metric) is not False
    samples = {
        f"{row['doc_id']} {row['prompt_hash']} {row['target_hash']}": _sample(
            row, _score(row, metric, upwards), generated=generated
        )
        for row in rows
    }
    return samples, metric


def read_run(folder: Path) -> Scores:
    """Read all that one run of lm_eval logged in `folder`, of however many tasks."""
    summary = max(folder.glob("*/results_*.json"))
    results = json.loads(summary.read_text(encoding="utf-8"))
    samples: dict[str, Sample] = {}
    scored_by = set()
    for task, config in results["configs"].items():
        log = summary.with_name(re.sub("^results", f"samples_{task}", summary.stem) + ".jsonl")
        generated = config["output_type"] == "generate_until"
        own, metric = read_task(log, None, results["higher_is_better"][task], generated=generated)
        samples |= {f"{task}/{key}": sample for key, sample in own.items()}
        scored_by.add(metric)
    return Scores(samples, results["results"], sorted(scored_by - {""}))
