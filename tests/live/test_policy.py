"""--generation-policy, its read-back and its metrics."""

import pytest

from client import APIS, usage
from mixed_load import LIMITED, replies_cut
from routes import TEXT_ROUTES, served_routes, tokens_from, unknown_routes
from setups import DEFAULT_LENGTH, POLICY, POLICY_CAP, REQUEST_CAP
from vllm_series import live
from vllm_series.live import MODEL_NAME

pytestmark = pytest.mark.server(POLICY)


def test_every_generating_route_holds_the_cap(vllm):
    assert unknown_routes(vllm) == set(), "add each to the routes of `audit`"
    assert served_routes(vllm) >= TEXT_ROUTES
    for route in TEXT_ROUTES:
        assert tokens_from(vllm, route) == POLICY_CAP, route


@pytest.mark.parametrize("api", APIS)
def test_a_request_with_no_limit_gets_the_default(vllm, api):
    assert usage(vllm.ask(api)) == (DEFAULT_LENGTH, "length")


def test_prompts_and_choices_share_the_requests_limit(vllm):
    reply = vllm.ask("completion", ["A", "B", "C"], n=2, max_tokens=20)
    assert reply.usage.completion_tokens == REQUEST_CAP


def test_a_locked_value_beats_the_clients(vllm):
    params = vllm.params("chat", top_k=50, top_p=0.5)
    assert (params["top_k"], params["top_p"]) == (5, 0.5)


def test_the_policy_can_be_read_back(vllm):
    found = vllm.get("/v1/generation_config").json()
    assert (
        found["policy"]["max_output_tokens"] == vllm.metric("vllm:max_output_tokens") == POLICY_CAP
    )
    assert found["sources"].items() >= {("top_p", "model"), ("top_k", "override")}
    assert vllm.log.count("Generation settings: ") == 1


def test_the_openai_clients_stream_helper_raises_on_a_cut_response(vllm):
    request = {"model": MODEL_NAME, "input": "Count from one to fifty.", "temperature": 0}
    with vllm.openai.responses.stream(**request) as stream:
        assert list(stream)[-1].response.status == "incomplete"
        with pytest.raises(RuntimeError, match=r"response\.completed"):
            stream.get_final_response()


def test_mixed_load_keeps_every_limit_and_the_counter_agrees(vllm):
    before = vllm.metric(LIMITED)
    cut = replies_cut(vllm, 200)
    assert vllm.metric(LIMITED) - before == cut > 0


def test_the_audit_finds_that_the_bound_on_a_whole_request_holds(vllm):
    found = live.audit(vllm.server.url, None, 120)
    assert {row.route for row in found.routes} == TEXT_ROUTES | {"/generative_scoring"}
    assert [row for row in found.routes if row.verdict != "held"] == found.gaps == []


def test_a_truncated_prompt_leaves_room_for_the_output(vllm):
    request = {"input": "word " * 1000, "truncation": "auto", "ignore_eos": True}
    for asked, served in ((5, 5), (None, DEFAULT_LENGTH)):
        reply = vllm.post("/v1/responses", max_output_tokens=asked, **request)
        assert reply.json()["usage"]["output_tokens"] == served
