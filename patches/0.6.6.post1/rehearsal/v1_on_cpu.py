"""A vLLM plugin with which the V1 engine runs on the CPU, to rehearse `test-gpu`.

The serving classes, engine core, scheduler, input batch and sampler are vLLM's own. Only the
executor and the model's forward pass are replaced: Transformers computes each request on its own.
"""

from types import SimpleNamespace
from typing import Any

import torch
from transformers import AutoModelForCausalLM, DynamicCache
from vllm import vllm_flash_attn
from vllm.utils import get_distributed_init_method, get_ip, get_open_port
from vllm.v1.executor.abstract import Executor
from vllm.v1.sample.sampler import Sampler

# The model runner imports this kernel, which the CPU build lacks and nothing here calls.
vllm_flash_attn.flash_attn_varlen_func = None

from vllm.v1.worker.gpu_model_runner import GPUModelRunner  # noqa: E402

# The scheduler hands these out, but nothing is stored in them.
_BLOCKS = 8192


class _Model:
    """What the model runner expects of a model. `hidden` is set before each step."""

    def __init__(self, folder: str) -> None:
        self.network = AutoModelForCausalLM.from_pretrained(folder, torch_dtype=torch.float32)
        self.sample = Sampler()
        self.hidden = torch.empty(0)

    def __call__(self, **_: Any) -> torch.Tensor:
        return self.hidden

    def compute_logits(self, hidden: torch.Tensor, _: None) -> torch.Tensor:
        return self.network.get_output_embeddings()(hidden)


class _Runner(GPUModelRunner):  # type: ignore[misc]
    def __init__(self, vllm_config: Any) -> None:
        super().__init__(vllm_config, torch.device("cpu"))
        self.use_cuda_graph = False
        self.model = _Model(self.model_config.model)
        self.caches: dict[str, DynamicCache] = {}
        self.paused_generators: dict[int, torch.Generator] = {}

    def _prepare_inputs(self, scheduled: Any) -> tuple[SimpleNamespace, torch.Tensor]:
        """Compute the last hidden state of each request in the batch."""
        batch, rows = self.input_batch, []
        self.caches = {key: cache for key, cache in self.caches.items() if key in self.requests}
        for index, key in enumerate(batch.req_ids[: batch.num_reqs]):
            request, cache = self.requests[key], self.caches.setdefault(key, DynamicCache())
            end = request.num_computed_tokens + scheduled.num_scheduled_tokens[key]
            cache.crop(request.num_computed_tokens)
            # After a hit in the prefix cache, this starts earlier than the scheduler asks.
            tokens = torch.tensor(batch.token_ids_cpu[index, cache.get_seq_length() : end])
            states = self.model.network.base_model(tokens[None].long(), past_key_values=cache)
            rows.append(states.last_hidden_state[0, -1])
            # The runner rewinds the generator of a half-read prompt, which only CUDA's allows.
            if end < request.num_tokens and index in batch.generators:
                self.paused_generators[index] = batch.generators.pop(index)
        self.model.hidden = torch.stack(rows)
        return SimpleNamespace(), torch.arange(len(rows))


class CpuExecutor(Executor):  # type: ignore[misc]
    def __init__(self, vllm_config: Any) -> None:
        # As a real worker does, listen for the other ranks. A live test checks where.
        address = get_distributed_init_method(get_ip(), get_open_port())
        self.store, _, _ = next(torch.distributed.rendezvous(address, rank=0, world_size=1))
        self.runner = _Runner(vllm_config)

    def determine_num_available_blocks(self) -> tuple[int, int]:
        return _BLOCKS, 0

    def execute_model(self, scheduler_output: Any) -> Any:
        output = self.runner.execute_model(scheduler_output)
        self.runner.input_batch.generators.update(self.runner.paused_generators)
        self.runner.paused_generators.clear()
        return output

    def _nothing_to_do(self, *_: Any) -> None:
        """There is no cache to allocate, no profiler, and no other process."""

    initialize = profile = shutdown = check_health = _nothing_to_do


def register() -> None:
    from vllm.v1.engine.async_llm import AsyncLLM
    from vllm.v1.engine.llm_engine import LLMEngine

    for engine in (AsyncLLM, LLMEngine):
        engine._get_executor_cls = staticmethod(lambda _: CpuExecutor)
