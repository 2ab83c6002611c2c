"""max_new_tokens is a server-wide cap."""

import json
from pathlib import Path

import openai
import pytest

from client import APIS, tokens, usage
from setups import CAP, CAPPED, COUNTED, LONG, LOW_MODEL_CAP, SMALL_CONTEXT

counted = pytest.mark.server(COUNTED)


@pytest.mark.server(CAPPED)
@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(("asked", "served"), [(None, CAP), (3, 3), (CAP + 1, CAP)])
def test_a_larger_request_is_lowered(vllm, api, asked, served):
    fields = {"max_tokens": asked} if asked else {"prompt": LONG}
    assert usage(vllm.ask(api, **fields)) == (served, "length")


@counted
def test_max_completion_tokens_is_lowered(vllm):
    assert usage(vllm.ask("chat", max_completion_tokens=40)) == (CAP, "length")


@counted
@pytest.mark.parametrize("api", APIS)
def test_streaming(vllm, api):
    assert vllm.streamed(api, max_tokens=40) == (CAP, "length")


@counted
@pytest.mark.unless("no-beam-search")
@pytest.mark.parametrize("api", APIS)
def test_beam_search(vllm, api):
    reply = vllm.ask(api, max_tokens=12, use_beam_search=True, n=2, temperature=0)
    assert reply.usage.completion_tokens == 2 * CAP


@counted
def test_each_prompt_is_capped(vllm):
    assert vllm.ask("completion", ["One", "Two"], max_tokens=40).usage.completion_tokens == 2 * CAP


@counted
@pytest.mark.unless("one-choice")
def test_each_prompt_and_each_choice_is_capped(vllm):
    reply = vllm.ask("completion", ["One", "Two"], max_tokens=40, n=2)
    assert reply.usage.completion_tokens == 4 * CAP


@counted
@pytest.mark.unless("rejects-more-than-context")
@pytest.mark.parametrize("api", APIS)
def test_the_cap_applies_before_the_context_check(vllm, api):
    assert usage(vllm.ask(api, LONG, max_tokens=32000)) == (CAP, "length")


@counted
@pytest.mark.unless("lowers-to-fit-context")
def test_a_request_that_does_not_fit_even_when_lowered_is_a_400(vllm):
    with pytest.raises(openai.BadRequestError, match="maximum context length"):
        vllm.ask("completion", tokens(SMALL_CONTEXT - CAP + 1), max_tokens=40)


@counted
def test_context_left_can_be_the_least(vllm):
    reply = vllm.ask("chat", "word " * (SMALL_CONTEXT - 34))
    assert reply.usage.completion_tokens == SMALL_CONTEXT - reply.usage.prompt_tokens < CAP


@counted
@pytest.mark.parametrize("api", APIS)
def test_min_tokens_above_the_cap_names_the_servers_limit(vllm, api):
    with pytest.raises(openai.BadRequestError, match=f"server's limit of {CAP} "):
        vllm.ask(api, min_tokens=20, max_tokens=40)


@counted
def test_echo_without_generation(vllm):
    reply = vllm.ask("completion", "Say it again", echo=True, max_tokens=0)
    assert reply.choices[0].text == "Say it again"


@pytest.mark.server(CAPPED)
@pytest.mark.parametrize("api", APIS)
def test_a_folder_replaces_the_models_defaults(vllm, api):
    assert vllm.params(api).items() >= {"min_p": 0.05, "temperature": 1, "top_p": 1}.items()


def test_run_batch(python, small_engine_args):
    messages = [{"role": "user", "content": LONG}]
    body = {"model": "model", "messages": messages, "ignore_eos": True}
    batch = [
        {"custom_id": str(n), "method": "POST", "url": "/v1/chat/completions", "body": body | more}
        for n, more in enumerate([{}, {"max_tokens": 20}, {"max_tokens": 3}])
    ]
    output = python(
        *("-m", "vllm.entrypoints.openai.run_batch", "--model", "model", *small_engine_args),
        *("-i", "in.jsonl", "-o", "out.jsonl", *COUNTED.args),
        files={**COUNTED.files, "in.jsonl": "\n".join(map(json.dumps, batch)).encode()},
        writes="out.jsonl",
        lines=len(batch),
        plugin=True,
    )
    replies = [json.loads(line) for line in output.splitlines()]
    used = {r["custom_id"]: r["response"]["body"]["usage"]["completion_tokens"] for r in replies}
    assert used == {"0": CAP, "1": CAP, "2": 3}


def test_offline_llm_takes_the_cap_as_its_default_only(python, small_engine_args):
    script = Path(__file__).with_name("offline.py")
    # No request can set ignore_eos here, so the replies must not be left to chance.
    model_file = {"top_k": 1, "max_new_tokens": LOW_MODEL_CAP}
    found = json.loads(
        python(script, *small_engine_args, model_file=model_file, writes="result.json", plugin=True)
    )
    assert found == {"generate": LOW_MODEL_CAP, "chat": LOW_MODEL_CAP, "explicit": 6, "top_k": 1}
