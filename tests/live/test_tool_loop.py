"""The Responses API's built-in tool loop has one budget for all its turns."""

import pytest

from setups import CALL, TOOL_CAP, TOOL_LOOP

pytestmark = pytest.mark.server(TOOL_LOOP)


@pytest.mark.parametrize(("asked", "limit"), [(70, 70), (500, TOOL_CAP), (None, TOOL_CAP)])
def test_all_turns_share_the_limit(vllm, asked, limit):
    reply = vllm.post(
        "/v1/responses",
        input="Add.",
        tools=[{"type": "code_interpreter", "container": {"type": "auto"}}],
        structured_outputs={"choice": [CALL]},
        temperature=0,
        max_output_tokens=asked,
        max_tool_calls=4,
    )
    assert reply.status_code == 200, reply.text
    found = reply.json()
    assert "mcp_call" in [item["type"] for item in found["output"]], "no tool was called"
    assert (found["usage"]["output_tokens"], found["status"]) == (limit, "incomplete")
    assert found["max_output_tokens"] == limit
