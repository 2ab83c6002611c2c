"""`min_tokens` on /v1/responses meets the server's limit as it does on chat."""

import pytest

from setups import CALL, TOOL_CAP, TOOL_LOOP

pytestmark = pytest.mark.server(TOOL_LOOP)


def test_more_than_the_cap_names_the_servers_limit(vllm):
    reply = vllm.post("/v1/responses", input="Add.", min_tokens=100, max_output_tokens=200)
    assert reply.status_code == 400
    assert f"server's limit of {TOOL_CAP} " in reply.text


def test_a_later_turn_with_less_left_is_served(vllm):
    reply = vllm.post(
        "/v1/responses",
        input="Add.",
        tools=[{"type": "code_interpreter", "container": {"type": "auto"}}],
        structured_outputs={"choice": [CALL]},
        temperature=0,
        min_tokens=20,
        max_output_tokens=70,
    )
    assert reply.status_code == 200, reply.text
    assert (reply.json()["usage"]["output_tokens"], reply.json()["status"]) == (70, "incomplete")
