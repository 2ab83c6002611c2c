"""What any vLLM does, patched or not, with any model."""

import openai
import pytest

from client import tokens, usage
from setups import CONTEXT, Setup

pytestmark = pytest.mark.server(Setup("stock", plugin=False))


def test_the_reply_follows_from_the_prompt(vllm):
    first, again, other = (
        vllm.ask("completion", prompt, max_tokens=4, temperature=0).choices[0].text
        for prompt in ("1, 2, 3, 4,", "1, 2, 3, 4,", "Monday, Tuesday, Wednesday,")
    )
    assert first.strip()
    assert first == again != other


def test_max_tokens_is_honoured(vllm):
    assert usage(vllm.ask("completion", max_tokens=5)) == (5, "length")
    assert vllm.streamed("completion", max_tokens=5) == (5, "length")


def test_chat_is_served(vllm):
    reply = vllm.post(
        "/v1/chat/completions", messages=[{"role": "user", "content": "Hi"}], max_tokens=1
    )
    if reply.status_code == 400 and "chat template" in reply.text:
        pytest.skip("the model has no chat template")
    assert reply.json()["usage"]["completion_tokens"] == 1


def test_a_prompt_longer_than_the_context_is_a_400(vllm):
    # Some releases name what is left of the context after max_tokens.
    with pytest.raises(openai.BadRequestError, match=f"{CONTEXT}|{CONTEXT - 1}"):
        vllm.ask("completion", tokens(CONTEXT + 1), max_tokens=1)
