"""With no cap, the series leaves a request's own limit and the context as they were."""

import openai
import pytest

from client import APIS, tokens, usage
from setups import LETTERS, PLAIN, SMALL_CONTEXT

pytestmark = pytest.mark.server(PLAIN)


def test_the_model_recites_the_alphabet_as_other_cases_assume(vllm):
    reply = vllm.ask("completion", LETTERS, max_tokens=4, temperature=0, repetition_penalty=1)
    assert reply.choices[0].text == " G H I J"


@pytest.mark.parametrize("api", APIS)
def test_max_tokens_is_honoured(vllm, api):
    assert usage(vllm.ask(api, max_tokens=20)) == (20, "length")


def test_completions_default_to_16_tokens(vllm):
    assert usage(vllm.ask("completion")) == (16, "length")


@pytest.mark.only("lowers-to-fit-context")
def test_a_request_that_does_not_fit_the_context_is_lowered(vllm):
    assert usage(vllm.ask("completion", tokens(SMALL_CONTEXT - 4), max_tokens=5)) == (4, "length")


@pytest.mark.unless("lowers-to-fit-context")
def test_a_request_that_does_not_fit_the_context_is_a_400(vllm):
    with pytest.raises(openai.BadRequestError, match=str(SMALL_CONTEXT)):
        vllm.ask("completion", tokens(SMALL_CONTEXT - 4), max_tokens=5)


def test_chat_without_max_tokens_fills_the_context(vllm):
    reply = vllm.ask("chat", "word " * (SMALL_CONTEXT - 42))
    assert (reply.usage.total_tokens, reply.choices[0].finish_reason) == (SMALL_CONTEXT, "length")
