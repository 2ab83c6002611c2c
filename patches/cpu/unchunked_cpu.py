"""vLLM's CPU platform without IPEX, which its chunked prefill needs. See docs/building.md."""

from typing import TYPE_CHECKING

from vllm.platforms.cpu import CpuPlatform

if TYPE_CHECKING:
    from vllm.config import VllmConfig

# A smaller budget of tokens for a step was asked for, and only chunks could keep to it.
_LEAST_DEFAULT = 2048


class StandaloneCpuPlatform(CpuPlatform):  # type: ignore[misc]
    @classmethod
    def check_and_update_config(cls, vllm_config: "VllmConfig") -> None:
        super().check_and_update_config(vllm_config)
        scheduler = vllm_config.scheduler_config
        if not scheduler.chunked_prefill_enabled:
            return
        # The V1 engine switches it on whatever its flags say.
        scheduler.enable_chunked_prefill = scheduler.chunked_prefill_enabled = False
        if scheduler.max_num_batched_tokens < _LEAST_DEFAULT:
            raise ValueError("this CPU build has no chunked prefill, which needs IPEX")
        scheduler.max_num_batched_tokens = max(
            scheduler.max_num_batched_tokens, scheduler.max_model_len
        )
