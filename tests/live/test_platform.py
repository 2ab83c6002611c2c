"""Platform.get_max_output_tokens, which plugin/platform_limit.py gives to the platform."""

import openai
import pytest

from client import tokens, usage
from setups import CAP, COUNTED, PLATFORM_LIMIT

pytestmark = pytest.mark.server(COUNTED)


@pytest.mark.parametrize("fields", [{}, {"max_tokens": 7}], ids=["default", "explicit"])
def test_the_platform_bounds_a_completion(vllm, fields):
    assert usage(vllm.ask("completion", tokens(PLATFORM_LIMIT - 3), **fields)) == (3, "length")


def test_the_platform_bounds_chat(vllm):
    reply = vllm.ask("chat", "word " * (PLATFORM_LIMIT - 34), max_tokens=7)
    assert reply.usage.total_tokens == PLATFORM_LIMIT


def test_streaming(vllm):
    assert vllm.streamed("completion", tokens(PLATFORM_LIMIT - 3)) == (3, "length")


@pytest.mark.unless("no-beam-search")
def test_beam_search(vllm):
    reply = vllm.ask("completion", tokens(PLATFORM_LIMIT - 2), use_beam_search=True, temperature=0)
    assert reply.usage.completion_tokens == 2


def test_each_prompt_has_its_own_limit_and_the_cap_can_be_lower(vllm):
    reply = vllm.ask(
        "completion", [tokens(PLATFORM_LIMIT - 3), tokens(PLATFORM_LIMIT - 10)], max_tokens=40
    )
    assert reply.usage.completion_tokens == 3 + CAP


@pytest.mark.parametrize("length", [PLATFORM_LIMIT, PLATFORM_LIMIT + 5])
def test_no_room_is_a_400_and_the_engine_stays_up(vllm, length):
    with pytest.raises(openai.BadRequestError, match="platform"):
        vllm.ask("completion", tokens(length))
    assert usage(vllm.ask("completion", max_tokens=1)) == (1, "length")
