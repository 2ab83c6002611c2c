"""The model's own file is the default; `vllm` is the way back."""

import pytest

from client import APIS, usage
from setups import LONG, LOW_MODEL_CAP, MODEL_CAP, NO_FLAGS, QWEN, VLLM_DEFAULTS, H

no_flags = pytest.mark.server(NO_FLAGS)
vllm_defaults = pytest.mark.server(VLLM_DEFAULTS)


@no_flags
@pytest.mark.parametrize("api", APIS)
def test_the_models_file_applies_with_no_flag(vllm, api):
    assert vllm.params(api).items() >= QWEN.items()


@no_flags
def test_the_default_reaches_the_sampler(vllm):
    # With the penalty and without, the best token leads by 0.4, which bfloat16 cannot overturn.
    prompt = "Rose keeps the coat in the shed. To fetch the coat, Rose goes to the"
    replies = [
        vllm.ask("completion", prompt, max_tokens=1, temperature=0, **fields).choices[0].text
        for fields in ({}, {"repetition_penalty": 1.1}, {"repetition_penalty": 1})
    ]
    assert replies[0] == replies[1] != replies[2]


@no_flags
def test_the_models_max_new_tokens_bounds_a_request_without_one(vllm):
    assert usage(vllm.ask("chat", LONG)) == (MODEL_CAP, "length")
    assert usage(vllm.ask("completion")) == (16, "length")


@no_flags
@pytest.mark.unless("model-limit-is-a-default")
def test_the_models_max_new_tokens_is_a_cap_and_start_up_says_how_to_lift_it(vllm):
    assert usage(vllm.ask("chat", max_tokens=MODEL_CAP + 2)) == (MODEL_CAP, "length")
    assert '{"max_new_tokens": null}' in vllm.log


@no_flags
@pytest.mark.only("model-limit-is-a-default")
def test_a_request_may_exceed_the_models_max_new_tokens(vllm):
    assert usage(vllm.ask("chat", max_tokens=MODEL_CAP + 2)) == (MODEL_CAP + 2, "length")


@vllm_defaults
@pytest.mark.parametrize("api", APIS)
def test_vllm_means_vllms_own_defaults(vllm, api):
    asked = LOW_MODEL_CAP + 2
    found = vllm.params(api, max_tokens=asked)
    expected = {"temperature": 1, "top_p": 1, "repetition_penalty": 1, "max_tokens": asked}
    assert found.items() >= expected.items()
    assert found["top_k"] <= 0


@vllm_defaults
def test_vllm_keeps_the_models_stop_tokens(vllm):
    assert vllm.stop_id() == H
