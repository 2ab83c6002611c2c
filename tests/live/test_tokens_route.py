"""/inference/v1/generate, which takes and returns token ids."""

import pytest

from client import tokens
from setups import CAP, COUNTED, OVERRIDDEN, PLATFORM_LIMIT

ROUTE = "/inference/v1/generate"


def generate(vllm, length=5, **params):
    return vllm.post(
        ROUTE, token_ids=tokens(length), sampling_params={"ignore_eos": True, **params}
    )


@pytest.mark.server(COUNTED)
@pytest.mark.parametrize(
    ("length", "asked", "served"), [(5, 40, CAP), (5, 3, 3), (PLATFORM_LIMIT - 3, 7, 3)]
)
def test_the_cap_and_the_platform_limit_hold(vllm, length, asked, served):
    assert len(generate(vllm, length, max_tokens=asked).json()["choices"][0]["token_ids"]) == served


@pytest.mark.server(COUNTED)
@pytest.mark.parametrize(("length", "more"), [(PLATFORM_LIMIT, {}), (5, {"min_tokens": 20})])
def test_what_the_limits_rule_out_is_a_400(vllm, length, more):
    assert generate(vllm, length, max_tokens=20, **more).status_code == 400
    assert generate(vllm, max_tokens=1).status_code == 200


@pytest.mark.server(OVERRIDDEN)
def test_the_servers_defaults_fill_what_is_omitted(vllm):
    found = vllm.logged_params(lambda: generate(vllm, max_tokens=1, temperature=1))
    # The model's own file has a repetition penalty, which would take a rollout off its policy.
    assert found.items() >= {"top_k": 5, "repetition_penalty": 1, "temperature": 1}.items()


@pytest.mark.server(OVERRIDDEN)
def test_an_explicit_top_k_0_survives_the_trip_through_render(vllm):
    messages = [{"role": "user", "content": "Hi"}]
    rendered = vllm.post("/v1/chat/completions/render", messages=messages, top_k=0, max_tokens=1)
    assert vllm.logged_params(lambda: vllm.post(ROUTE, **rendered.json()))["top_k"] == 0
