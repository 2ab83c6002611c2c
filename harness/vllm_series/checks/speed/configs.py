"""The two servers that are measured: one with the user's model, and one with a cheap model.

The cheap model costs almost nothing to run. So the server's and the scheduler's own work shows on a
CPU, as it would beside a fast card.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vllm_series.build import models
from vllm_series.checks.speed import measures, workloads
from vllm_series.checks.speed.measures import Measure
from vllm_series.checks.speed.workloads import Workload
from vllm_series.pins.project import Project, shipped_defaults
from vllm_series.serving.prompts import Prompt
from vllm_series.system import files

_LONGEST_CONTEXT = 2048
_OF_A_CARD = (measures.CARD_MEMORY, measures.KV_CACHE)


@dataclass(frozen=True)
class ServerConfig:
    name: str
    model: Path
    args: Sequence[str]
    workloads: Sequence[Workload]
    # What is read once for each start.
    per_start: Sequence[Measure]

    @property
    def measures(self) -> list[Measure]:
        return [*(m for load in self.workloads for m in load.named_measures), *self.per_start]


def make(
    project: Project, model: Path, folder: Path, prompts: Sequence[Prompt], *, on_gpu: bool
) -> list[ServerConfig]:
    """The cheap one comes first, so that no timed start is the one that writes the bytecode."""
    sizes = workloads.ON_A_CARD if on_gpu else workloads.ON_A_CPU
    context = min(models.context_length(model) or _LONGEST_CONTEXT, _LONGEST_CONTEXT)
    has_chat = models.has_chat_template(model)
    cheap = project.defaults.cheap_model or shipped_defaults().cheap_model
    if vocabulary := models.vocabulary_size(model):
        cheap = cheap | {"vocab_size": vocabulary}
    files.write(folder / "config.json", json.dumps(cheap))
    common = [f"--max-model-len={context}", "--max-num-seqs=64"]
    small_cache = project.pin.config.live.small_gpu_server_args if on_gpu else []
    return [
        ServerConfig(
            "cheap",
            folder,
            [*common, *small_cache, "--load-format=dummy", f"--tokenizer={model}"],
            workloads.for_the_cheap_model(project.defaults.bench.sampling, has_chat=has_chat),
            [measures.GROWTH],
        ),
        ServerConfig(
            "model",
            model,
            common,
            workloads.for_prompts(sizes, prompts)
            if prompts
            else workloads.for_the_model(sizes, context, has_chat=has_chat),
            [measures.START_UP, measures.PEAK_MEMORY, *(_OF_A_CARD if on_gpu else ())],
        ),
    ]


def every_measure() -> list[Measure]:
    """Return all that any run could have, whatever its options and its device."""
    loads = [
        *workloads.for_the_model(workloads.ON_A_CPU, _LONGEST_CONTEXT, has_chat=True),
        *workloads.for_prompts(workloads.ON_A_CPU, []),
        *workloads.for_the_cheap_model({}, has_chat=True),
    ]
    once = (measures.START_UP, measures.PEAK_MEMORY, measures.GROWTH, *_OF_A_CARD)
    return [*(measure for load in loads for measure in load.named_measures), *once]
