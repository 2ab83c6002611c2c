"""The share for thinking leaves room for an answer, and never writes into it."""

import json

import pytest

from mixed_load import LIMITED
from reciter import ANSWER, CALLS, CHAT_TOOLS, RECITER, TAG_PIECES, profile
from vllm_series.live import MODEL_NAME

pytestmark = pytest.mark.server(RECITER)


def ask(vllm, question, **options):
    messages = [{"role": "user", "content": question}]
    reply = vllm.openai.chat.completions.create(model=MODEL_NAME, messages=messages, **options)
    return reply.choices[0]


def test_a_cap_alone_leaves_an_answer(vllm):
    before = vllm.metric(LIMITED, limit="max_thinking_share")
    assert ask(vllm, "Think hard.").message.content == ANSWER
    assert vllm.metric(LIMITED, limit="max_thinking_share") == before + 1


def test_a_share_of_one_switches_that_off(vllm):
    choice = ask(vllm, "Think hard.", extra_headers=profile("no-share"))
    assert (choice.message.content, choice.finish_reason) == (None, "length")


def test_a_call_that_begins_in_thinking_is_whole(vllm):
    choice = ask(vllm, "Tidy up.", tools=CHAT_TOOLS, extra_headers=profile("half"))
    calls = [call.function for call in choice.message.tool_calls]
    assert [(call.name, json.loads(call.arguments)) for call in calls] == CALLS
    assert choice.finish_reason == "tool_calls"


@pytest.mark.parametrize("schema", [None, {"type": "object"}])
def test_a_quoted_tag_is_not_thinking(vllm, schema):
    body = {"chat_template_kwargs": {"enable_thinking": False}}
    body |= {"structured_outputs": {"json": schema}} if schema else {}
    question = "Explain the <think> tag in HTML."
    for budget in (None, 4):
        body["thinking_token_budget"] = budget
        choice = ask(vllm, question, extra_body=body, extra_headers=profile("half"))
        assert choice.message.content == "".join(TAG_PIECES)
