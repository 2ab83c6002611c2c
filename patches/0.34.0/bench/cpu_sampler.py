"""Benchmark script: the sampler's functions alone, on 16 rows that have each seen 512 tokens."""

import json
import timeit
from collections.abc import Callable
from types import SimpleNamespace

import torch
from vllm import SamplingParams
from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p
from vllm.v1.worker.cpu.logits_processors import CPUPenalties

ROWS = 16
SEEN = 512


def penalties(vocabulary: int) -> Callable[[torch.Tensor], object]:
    seen, rows = torch.full((ROWS,), SEEN), torch.arange(ROWS)
    requests = SimpleNamespace(
        device=torch.device("cpu"),
        max_num_reqs=ROWS,
        vocab_size=vocabulary,
        all_token_ids=torch.randint(vocabulary, (ROWS, SEEN)),
        prompt_len_np=(seen // 2).numpy(),
        total_len=seen,
    )
    processor = CPUPenalties(None, requests)
    for row in range(ROWS):
        processor.add_request(row, SamplingParams(repetition_penalty=1.1))
    step = SimpleNamespace(expanded_idx_mapping=rows, expanded_local_pos=rows * 0, input_ids=rows)
    return lambda logits: processor.apply(logits, step)


def least_time(function: Callable[[torch.Tensor], object], logits: torch.Tensor) -> float:
    """Each call gets its own copy, since these functions change the logits in place."""
    copies = [logits.clone() for _ in range(3)]
    return min(timeit.repeat(lambda: function(copies.pop()), number=1, repeat=len(copies)))


def measure(vocabulary: int) -> dict[str, float]:
    logits = torch.randn(ROWS, vocabulary) * 3
    p, k = torch.full((ROWS,), 0.8), torch.full((ROWS,), 20, dtype=torch.int)
    work = {
        "top-k with top-p": lambda logits: apply_top_k_top_p(logits, k, p),
        "penalties": penalties(vocabulary),
    }
    return {
        f"{name}, vocabulary {vocabulary:,}": least_time(function, logits)
        for name, function in work.items()
    }


torch.manual_seed(0)
print(json.dumps(measure(49_152) | measure(151_936)))
