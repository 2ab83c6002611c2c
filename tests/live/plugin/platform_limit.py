"""A vLLM plugin for the live tests: a platform that limits only prompts of 190 to 210 tokens."""


def get_max_output_tokens(self, prompt_len):
    return 200 - prompt_len if 190 <= prompt_len <= 210 else 10**9


def register():
    from vllm.platforms import current_platform

    type(current_platform).get_max_output_tokens = get_max_output_tokens
    if current_platform.is_cpu():
        # Spares each start the subprocess in which vLLM would inspect this same class.
        from vllm import ModelRegistry
        from vllm.model_executor.models.llama import LlamaForCausalLM

        ModelRegistry.register_model("LlamaForCausalLM", LlamaForCausalLM)
