"""Script, run in vLLM's environment: the offline LLM class. Takes the engine's flags."""

import argparse
import json
from pathlib import Path

from vllm import LLM, EngineArgs, SamplingParams


def length(outputs):
    return len(outputs[0].outputs[0].token_ids)


def main():
    flags = vars(EngineArgs.add_cli_args(argparse.ArgumentParser()).parse_args())
    defaults = vars(EngineArgs.add_cli_args(argparse.ArgumentParser()).parse_args([]))
    chosen = {name: value for name, value in flags.items() if repr(value) != repr(defaults[name])}
    llm = LLM("model", generation_config="auto", **chosen)
    prompt = "1, 2, 3, 4,"
    first = length(llm.generate(prompt))
    Path("model/generation_config.json").unlink()
    found = {
        "generate": first,
        "chat": length(llm.chat([{"role": "user", "content": "Tell me a very long story."}])),
        "explicit": length(llm.generate(prompt, SamplingParams(max_tokens=6, ignore_eos=True))),
        "top_k": llm.get_default_sampling_params().top_k,
    }
    Path("result.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main()
