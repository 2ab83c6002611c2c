"""Benchmark script: the sampler's functions alone, on 16 rows that have each seen 512 tokens."""

import json
import timeit

import torch
from vllm.model_executor.layers.sampler import _apply_top_k_top_p
from vllm.model_executor.layers.utils import apply_penalties

ROWS = 16


def measure(vocabulary: int) -> dict[str, float]:
    logits = torch.randn(ROWS, vocabulary) * 3
    prompt, output = torch.randint(vocabulary, (2, ROWS, 256))
    p, k = torch.full((ROWS,), 0.8), torch.full((ROWS,), 20, dtype=torch.int)

    def penalties() -> None:
        values = (torch.full((ROWS,), value) for value in (0.0, 0.0, 1.1))
        apply_penalties(logits, prompt, output, *values)

    work = {"top-k with top-p": lambda: _apply_top_k_top_p(logits, p, k), "penalties": penalties}
    return {
        f"{name}, vocabulary {vocabulary:,}": min(timeit.repeat(function, number=1, repeat=3))
        for name, function in work.items()
    }


torch.manual_seed(0)
print(json.dumps(measure(49_152) | measure(151_936)))
