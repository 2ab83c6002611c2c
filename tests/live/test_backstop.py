"""The engine holds the cap for a route that nobody patched: plugin/own_route.py."""

import pytest

from setups import OBSERVED, POLICY, POLICY_CAP


@pytest.mark.server(POLICY)
def test_a_route_that_knows_of_no_cap_is_capped(vllm):
    assert vllm.post("/own", max_tokens=3).json() == [3, "length"]
    assert vllm.post("/own", max_tokens=20).json() == [POLICY_CAP, "length"]


@pytest.mark.server(POLICY)
def test_a_request_that_the_engine_cannot_decode_fails_alone(vllm):
    assert vllm.post("/own", max_tokens=2.0).json() == [0, "error"]
    assert vllm.post("/own", max_tokens=2).json() == [2, "length"]


@pytest.mark.server(OBSERVED)
def test_max_new_tokens_holds_for_such_a_route_too(vllm):
    assert vllm.post("/own", max_tokens=20).json() == [POLICY_CAP, "length"]
