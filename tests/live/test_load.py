"""200 mixed requests at once."""

import asyncio

import openai
import pytest

from client import usage
from setups import CAP, COUNTED
from vllm_series.live import MODEL_NAME

KINDS = ("over the cap", "under the cap", "chat", "streamed", "cancelled", "invalid")
EXPECTED = dict(zip(KINDS, (CAP, 3, CAP, CAP, "cancelled", 400), strict=True))


async def send(client, kind):
    max_tokens = 3 if kind == "under the cap" else CAP + 2
    common = {"model": MODEL_NAME, "max_tokens": max_tokens, "extra_body": {"ignore_eos": True}}
    request = {**common, "prompt": "Once"}
    try:
        if kind == "chat":
            messages = [{"role": "user", "content": "Hi"}]
            return usage(await client.chat.completions.create(messages=messages, **common))[0]
        if kind in ("streamed", "cancelled"):
            options = {"stream": True, "stream_options": {"include_usage": True}}
            async with await client.completions.create(**request, **options) as stream:
                async for chunk in stream:
                    if kind == "cancelled":
                        return "cancelled"
                    last = chunk
            return last.usage.completion_tokens
        top_p = 7 if kind == "invalid" else 1
        return usage(await client.completions.create(**request, top_p=top_p))[0]
    except openai.APIStatusError as error:
        return error.status_code


@pytest.mark.server(COUNTED)
def test_no_request_exceeds_its_limit_or_gets_a_500(vllm):
    kinds = [KINDS[index % len(KINDS)] for index in range(200)]

    async def send_all():
        async with openai.AsyncOpenAI(**vllm.options, timeout=600) as client:
            return await asyncio.gather(*(send(client, kind) for kind in kinds))

    assert asyncio.run(send_all()) == [EXPECTED[kind] for kind in kinds]
    assert usage(vllm.ask("chat")) == (CAP, "length")
