"""The policy's newer keys with a real reasoning parser, a LoRA adapter and two API servers."""

import json
from pathlib import Path

import anthropic
import numpy as np
import pytest

from mixed_load import LIMITED
from reciter import safetensors
from setups import small
from vllm_series import live
from vllm_series.live import MODEL_NAME

MODEL = Path(live.target().model)
ADAPTER = "support-bot"
CAP, ADAPTER_CAP = 16, 12
OVER = "vllm:request_output_over_limit_total"


def thinking_tokenizer():
    """The model's own, with two spare tokens renamed. Each reply then begins as thinking."""
    tokenizer = json.loads((MODEL / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    for token, name in zip(tokenizer["added_tokens"][-2:], ("<think>", "</think>"), strict=True):
        vocabulary[name] = vocabulary.pop(token["content"])
        token.update(content=name, special=False)
    own = json.loads((MODEL / "tokenizer_config.json").read_text())
    config = {key: own[key] for key in ("bos_token", "eos_token")}
    config["chat_template"] = own["chat_template"] + "<think>"
    config["tokenizer_class"] = "PreTrainedTokenizerFast"
    return {"tokenizer/tokenizer.json": tokenizer, "tokenizer/tokenizer_config.json": config}


def adapter_weights():
    """They are zeros, so the adapter changes no output."""
    width = json.loads((MODEL / "config.json").read_text())["hidden_size"]
    layer = "base_model.model.model.layers.0.self_attn.o_proj"
    shapes = {"A": (8, width), "B": (width, 8)}
    return safetensors({f"{layer}.lora_{n}.weight": np.zeros(s) for n, s in shapes.items()})


def thinker(over_limit):
    profiles = {ADAPTER: {"max_output_tokens": ADAPTER_CAP, "max_thinking_share": 0.25}}
    policy = {"max_output_tokens": CAP, "max_thinking_share": 0.5, "profiles": profiles}
    lora = {"r": 8, "lora_alpha": 8, "target_modules": ["o_proj"]}
    as_json = thinking_tokenizer() | {"adapter/adapter_config.json": lora}
    files = {name: json.dumps(content).encode() for name, content in as_json.items()}
    args = (
        *("--tokenizer", "tokenizer", "--reasoning-parser", "deepseek_r1"),
        *("--enable-lora", "--lora-modules", f"{ADAPTER}=adapter", "--api-server-count", "2"),
        *("--generation-policy", json.dumps(policy | {"over_limit": over_limit})),
    )
    files["adapter/adapter_model.safetensors"] = adapter_weights()
    return small(f"thinker-{over_limit}", args=args, files=files)


def request(model):
    messages = [{"role": "user", "content": "Tell me a long story."}]
    return {"model": model, "messages": messages, "max_tokens": 24}


def chat(vllm, model, stream):
    """Returns the reply's thinking, its answer and its number of tokens."""
    create = vllm.openai.chat.completions.create
    fields = request(model) | {"temperature": 0, "extra_body": {"ignore_eos": True}}
    if stream:
        *chunks, last = create(**fields, stream=True, stream_options={"include_usage": True})
        parts = [chunk.choices[0].delta for chunk in chunks]
    else:
        last = create(**fields)
        parts = [last.choices[0].message]
    texts = ("".join(getattr(p, key, "") or "" for p in parts) for key in ("reasoning", "content"))
    return *texts, last.usage.completion_tokens


def message(vllm, model, stream):
    """As `chat`, through Anthropic's client."""
    client = anthropic.Anthropic(base_url=vllm.server.url, api_key="none", max_retries=0)
    fields = request(model) | {"extra_body": {"temperature": 0}}
    if stream:
        with client.messages.stream(**fields) as events:
            reply = events.get_final_message()
    else:
        reply = client.messages.create(**fields)
    texts = ("".join(getattr(b, key, "") for b in reply.content) for key in ("thinking", "text"))
    return *texts, reply.usage.output_tokens


each_client = pytest.mark.parametrize("ask", [chat, message])
each_mode = pytest.mark.parametrize("stream", [False, True])


@pytest.mark.server(thinker("lower"))
@each_client
@each_mode
def test_an_adapter_gets_its_own_limit_and_share_and_an_answer(vllm, ask, stream):
    before = vllm.metric(LIMITED, profile=ADAPTER)
    for model, limit, budget in ((MODEL_NAME, CAP, 8), (ADAPTER, ADAPTER_CAP, 3)):
        thought, answer, tokens = ask(vllm, model, stream)
        assert answer and tokens == limit
        # vLLM may end the thinking one token before the budget.
        assert vllm.post("/tokenize", prompt=thought).json()["count"] in (budget - 1, budget)
    assert vllm.metric(LIMITED, profile=ADAPTER) == before + 1


@pytest.mark.server(thinker("observe"))
@each_client
@each_mode
def test_observing_cuts_neither_the_reply_nor_its_thinking(vllm, ask, stream):
    before = vllm.metric(OVER, profile=ADAPTER)
    thought, answer, tokens = ask(vllm, ADAPTER, stream)
    assert thought and not answer and tokens == 24
    assert vllm.metric(OVER, profile=ADAPTER) == before + 1
