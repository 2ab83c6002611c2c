"""A vLLM plugin for the live tests: a platform that limits only prompts within 10 of its limit."""

import os

LIMIT = int(os.environ.get("SERIES_PLATFORM_LIMIT", "200"))


def get_max_output_tokens(self, prompt_len):
    return LIMIT - prompt_len if abs(prompt_len - LIMIT) <= 10 else 10**9


def register():
    from vllm.platforms import current_platform

    type(current_platform).get_max_output_tokens = get_max_output_tokens
    if current_platform.is_cpu():
        # Spares each start the subprocess in which vLLM would inspect this same class.
        from vllm import ModelRegistry
        from vllm.model_executor.models.llama import LlamaForCausalLM

        ModelRegistry.register_model("LlamaForCausalLM", LlamaForCausalLM)
