"""Wherever the server cuts a reply, a call that a real client can run is the model's whole call."""

import asyncio
import json
from contextlib import suppress

import agents
import anthropic
import openai
import pytest

from reciter import CALL_PIECES, CALLS, CHAT_TOOLS, RECITER, TOOLS, profile
from vllm_series.live import MODEL_NAME

pytestmark = pytest.mark.server(RECITER)

MESSAGES = [{"role": "user", "content": "Tidy up."}]
CUTS = [profile(f"cut-{n}") for n in range(1, len(CALL_PIECES) + 2)]


def runnable(calls):
    found = []
    for call in calls:
        with suppress(json.JSONDecodeError):
            found.append((call.name, json.loads(call.arguments or "{}")))
    return found


def chat(vllm, headers, stream):
    request = {"model": MODEL_NAME, "messages": MESSAGES, "tools": CHAT_TOOLS}
    if stream:
        with vllm.openai.chat.completions.stream(**request, extra_headers=headers) as events:
            list(events)
            reply = events.current_completion_snapshot
    else:
        reply = vllm.openai.chat.completions.create(**request, extra_headers=headers)
    return runnable(call.function for call in reply.choices[0].message.tool_calls or [])


def responses(vllm, headers, stream):
    tools = [{"type": "function", **tool} for tool in TOOLS]
    reply = vllm.openai.responses.create(
        model=MODEL_NAME, input=MESSAGES, tools=tools, stream=stream, extra_headers=headers
    )
    output = list(reply)[-1].response.output if stream else reply.output
    return runnable(item for item in output if item.type == "function_call")


def messages(vllm, headers, stream):
    tools = [{"name": tool["name"], "input_schema": tool["parameters"]} for tool in TOOLS]
    request = {"model": MODEL_NAME, "messages": MESSAGES, "tools": tools, "max_tokens": 400}
    with anthropic.Anthropic(base_url=vllm.server.url, api_key="none", max_retries=0) as client:
        if stream:
            with client.messages.stream(**request, extra_headers=headers) as events:
                reply = events.get_final_message()
        else:
            reply = client.messages.create(**request, extra_headers=headers)
    return [(block.name, block.input) for block in reply.content if block.type == "tool_use"]


def assert_only_whole_calls(found):
    assert [calls for calls in found if calls != CALLS[: len(calls)]] == []
    assert found[-1] == CALLS


@pytest.mark.parametrize("ask", [chat, responses, messages])
@pytest.mark.parametrize("stream", [False, True])
def test_a_client_gets_only_whole_calls(vllm, ask, stream):
    found = [ask(vllm, headers, stream) for headers in CUTS]
    assert_only_whole_calls(found)
    counts = list(map(len, found))
    assert counts == sorted(counts) and counts.count(1) > 10, "a finished call was lost"


async def run_agent(vllm, model_class, headers, stream):
    """Return the calls that the agent ran."""
    ran = []

    @agents.function_tool(strict_mode=False)
    def count_rows(table: str = "") -> str:
        ran.append(("count_rows", {"table": table}))
        return "7"

    @agents.function_tool(strict_mode=False)
    def delete_rows(table: str = "", where: str = "") -> str:
        ran.append(("delete_rows", {"table": table, "where": where}))
        return "deleted"

    async with openai.AsyncOpenAI(**vllm.options, default_headers=headers) as client:
        agent = agents.Agent(
            name="tidier",
            tools=[count_rows, delete_rows],
            model=model_class(MODEL_NAME, client),
            tool_use_behavior="stop_on_first_tool",
        )
        # It may give up on a reply that was cut.
        with suppress(agents.AgentsException):
            if stream:
                async for _ in agents.Runner.run_streamed(agent, MESSAGES).stream_events():
                    pass
            else:
                await agents.Runner.run(agent, MESSAGES)
    return sorted(ran)


@pytest.mark.parametrize("model", [agents.OpenAIChatCompletionsModel, agents.OpenAIResponsesModel])
@pytest.mark.parametrize("stream", [False, True])
def test_an_agent_runs_only_whole_calls(vllm, model, stream):
    agents.set_tracing_disabled(True)
    assert_only_whole_calls([asyncio.run(run_agent(vllm, model, cut, stream)) for cut in CUTS])
