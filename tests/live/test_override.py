"""--override-generation-config."""

import re

import pytest

from client import APIS, usage
from setups import LOW_MODEL_CAP, OVERRIDDEN, J, override

overridden = pytest.mark.server(OVERRIDDEN)


@overridden
@pytest.mark.parametrize("api", APIS)
def test_request_then_override_then_file_then_vllm(vllm, api):
    found = vllm.params(api, repetition_penalty=1.3)
    expected = {"repetition_penalty": 1.3, "top_k": 5, "temperature": 0.7, "min_p": 0}
    assert found.items() >= expected.items()
    assert vllm.params(api, top_k=9)["top_k"] == 9


@overridden
def test_null_removes_a_key(vllm):
    assert vllm.params("chat")["top_p"] == 1


@overridden
def test_null_lifts_the_models_cap(vllm):
    asked = LOW_MODEL_CAP + 2
    assert usage(vllm.ask("completion", max_tokens=asked)) == (asked, "length")


@overridden
@pytest.mark.unless("one-start-up-line")
@pytest.mark.parametrize("api", APIS)
def test_start_up_logs_the_defaults(vllm, api):
    assert re.search(rf"Overwriting default {api} sampling param with: {{.*'top_k': 5", vllm.log)


@overridden
@pytest.mark.unless("override-ignores-eos")
def test_eos_token_id_replaces_the_files(vllm):
    assert vllm.stop_id() == J


@overridden
@pytest.mark.unless("override-ignores-eos")
def test_the_tokenizers_own_stop_token_still_counts(vllm):
    reply = vllm.ask("chat", "Hello", temperature=0, max_tokens=100, ignore_eos=False)
    assert (reply.choices[0].finish_reason, reply.choices[0].stop_reason) == ("stop", None)


@overridden
@pytest.mark.parametrize(
    ("key", "nearest"),
    [("temprature", "'temperature'"), ("do_sample", "")],
)
def test_a_key_with_no_effect_is_named(vllm, key, nearest):
    assert re.search(rf"WARNING.*'{key}'.* no effect.*{nearest}", vllm.log)


@overridden
@pytest.mark.only("override-ignores-eos")
def test_eos_token_id_is_named_where_it_has_no_effect(vllm):
    assert re.search("WARNING.*'eos_token_id'.* no effect", vllm.log)


def test_a_misnamed_cap_is_refused(refusal):
    assert "Did you mean 'max_new_tokens'?" in refusal(args=override(max_tokens=8))


@pytest.mark.parametrize(("key", "value"), [("max_new_tokens", "8"), ("top_p", 95)])
def test_a_bad_value_is_refused_before_the_weights_load(refusal, key, value):
    log = refusal(args=override(**{key: value}))
    assert f"{key}={value!r} in --override-generation-config" in log


@pytest.mark.unless("own-json-errors")
def test_json_that_the_shell_has_unquoted_is_refused_with_the_right_quoting(refusal):
    assert """'{"top_k": 5}'""" in refusal(args=("--override-generation-config", "{top_k: 5}"))
