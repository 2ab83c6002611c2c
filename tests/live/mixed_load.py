"""Many requests at once under the POLICY setup, through the openai and anthropic clients."""

import asyncio
import random

import anthropic
import openai

from routes import MESSAGES
from setups import POLICY_CAP, REQUEST_CAP
from vllm_series.live import MODEL_NAME

LIMITED = "vllm:request_output_limited_total"
_TIMEOUT_SECONDS = 600


async def _chat(clients, asked, n):
    reply = await clients[0].chat.completions.create(
        model=MODEL_NAME, messages=MESSAGES, max_tokens=asked, n=n, extra_body={"ignore_eos": True}
    )
    return reply.usage.completion_tokens, n, True


async def _streamed(clients, asked, n):
    stream = await clients[0].completions.create(
        model=MODEL_NAME,
        prompt=["1, 2,"] * n,
        max_tokens=asked,
        stream=True,
        stream_options={"include_usage": True},
        extra_body={"ignore_eos": True},
    )
    return [chunk async for chunk in stream][-1].usage.completion_tokens, n, True


async def _response(clients, asked, _):
    reply = await clients[0].responses.create(
        model=MODEL_NAME, input=MESSAGES, max_output_tokens=asked
    )
    return reply.usage.output_tokens, 1, reply.status == "incomplete"


async def _message(clients, asked, _):
    reply = await clients[1].messages.create(model=MODEL_NAME, messages=MESSAGES, max_tokens=asked)
    return reply.usage.output_tokens, 1, reply.stop_reason == "max_tokens"


async def _dropped(clients, *_):
    """It asks for no more than the cap, so it must not be counted however far it got."""
    async with await clients[0].completions.create(
        model=MODEL_NAME, prompt="1, 2,", max_tokens=POLICY_CAP, stream=True
    ) as stream:
        await anext(aiter(stream))
    return 0, 1, False


async def _one(clients, dice):
    send = dice.choice([_chat, _streamed, _response, _message, _dropped])
    asked = dice.choice([2, POLICY_CAP, 20, 4000])
    tokens, sequences, reached_a_limit = await send(clients, asked, dice.choice([1, 1, 1, 4]))
    allowed = min(POLICY_CAP, REQUEST_CAP // sequences)
    assert tokens <= min(asked, allowed) * sequences
    return reached_a_limit and asked > allowed


def replies_cut(vllm, requests):
    """Send the load and count the replies that the server cut. Any error status raises."""

    async def send_all():
        options = vllm.options | {"timeout": _TIMEOUT_SECONDS}
        async with (
            openai.AsyncOpenAI(**options) as first,
            anthropic.AsyncAnthropic(**options | {"base_url": vllm.server.url}) as second,
        ):
            return await asyncio.gather(
                *(_one((first, second), random.Random(seed)) for seed in range(requests))
            )

    return sum(asyncio.run(send_all()))
