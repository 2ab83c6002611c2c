"""The policy's profiles, its share for thinking, and `over_limit: observe`."""

import anthropic
import openai
import pytest

from client import APIS, usage
from mixed_load import LIMITED
from setups import CAP, END_OF_THINKING, OBSERVED, POLICY_CAP, PROFILED
from vllm_series.live import MODEL_NAME

STORY = {"model": MODEL_NAME, "messages": [{"role": "user", "content": "Tell me a long story."}]}


def header(profile):
    return {"extra_headers": {"X-Generation-Profile": profile}}


def chat(vllm, profile, stream, **fields):
    """Returns the reply's text and its number of tokens."""
    request = {**STORY, "temperature": 0, "max_tokens": 64, **header(profile), "extra_body": fields}
    create = vllm.openai.chat.completions.create
    if not stream:
        reply = create(**request)
        return reply.choices[0].message.content, reply.usage.completion_tokens
    *chunks, last = create(**request, stream=True, stream_options={"include_usage": True})
    return "".join(c.choices[0].delta.content or "" for c in chunks), last.usage.completion_tokens


def message(vllm, profile, stream):
    """As `chat`, through Anthropic's client."""
    client = anthropic.Anthropic(base_url=vllm.server.url, api_key="none", max_retries=0)
    request = {**STORY, "max_tokens": 64, **header(profile), "extra_body": {"temperature": 0}}
    if stream:
        with client.messages.stream(**request) as events:
            reply = events.get_final_message()
    else:
        reply = client.messages.create(**request)
    return reply.content[0].text, reply.usage.output_tokens


each_client = pytest.mark.parametrize("ask", [chat, message])
each_mode = pytest.mark.parametrize("stream", [False, True])


@pytest.mark.server(PROFILED)
@each_client
@each_mode
def test_the_least_profile_holds_and_is_counted(vllm, ask, stream):
    before = vllm.metric(LIMITED, profile="small")
    assert [ask(vllm, name, stream)[1] for name in ("small", "large")] == [CAP, 16]
    assert vllm.metric(LIMITED, profile="small") == before + 1
    assert "was cut by max_output_tokens, profile 'small'" in vllm.log


@pytest.mark.server(PROFILED)
@each_client
def test_an_unknown_profile_is_refused_and_adds_no_label(vllm, ask):
    with pytest.raises((openai.BadRequestError, anthropic.BadRequestError), match="stranger"):
        ask(vllm, "stranger", False)
    assert "stranger" not in vllm.get("/metrics").text


@pytest.mark.server(PROFILED)
@each_client
@each_mode
def test_thinking_leaves_room_for_an_answer(vllm, ask, stream):
    assert END_OF_THINKING not in ask(vllm, "large", stream)[0]
    assert ask(vllm, "thinker", stream)[0].partition(END_OF_THINKING)[2]


@pytest.mark.server(PROFILED)
def test_a_lowered_request_still_gets_its_answer(vllm):
    text, _ = chat(vllm, "large", False, thinking_token_budget=24)
    assert text.partition(END_OF_THINKING)[2]


@pytest.mark.server(OBSERVED)
@pytest.mark.parametrize("api", APIS)
def test_an_observed_limit_counts_and_cuts_nothing(vllm, api):
    over = "vllm:request_output_over_limit_total"
    before = vllm.metric(over)
    assert usage(vllm.ask(api, max_tokens=CAP)) == vllm.streamed(api, max_tokens=CAP)
    assert vllm.metric(over) == before
    assert usage(vllm.ask(api, max_tokens=20)) == (POLICY_CAP, "length")
    assert vllm.streamed(api, max_tokens=CAP + 1) == (CAP + 1, "length")
    assert vllm.metric(over) == before + 2
