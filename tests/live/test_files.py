"""generation_config.json as models ship it and as editors save it."""

import re

import pytest

from client import usage
from setups import FROM_NOTEPAD, LONG, MALFORMED, WHOLE_FLOATS, folder


@pytest.mark.server(FROM_NOTEPAD)
def test_a_bom_crlf_and_extra_keys_change_nothing_and_top_k_50_is_kept(vllm):
    assert vllm.params("chat")["top_k"] == 50


@pytest.mark.server(MALFORMED)
def test_a_malformed_model_file_is_a_warning_that_names_file_and_line(vllm):
    assert re.search(r"WARNING.*model/generation_config\.json.*line 3", vllm.log)
    assert vllm.params("chat")["temperature"] == 1


@pytest.mark.server(WHOLE_FLOATS)
def test_a_bad_value_in_the_model_file_is_a_warning_and_the_rest_applies(vllm):
    assert re.search(r"WARNING.*top_p=95 in .*generation_config\.json", vllm.log)
    found = vllm.params("chat")
    assert found["top_p"] == 1
    assert found["top_k"] <= 0


@pytest.mark.server(WHOLE_FLOATS)
def test_max_new_tokens_written_as_a_float(vllm):
    quick = vllm.with_timeout(30)
    assert usage(quick.ask("chat", LONG, top_p=1, top_k=5)) == (8, "length")


def test_a_missing_folder_is_refused(refusal):
    log = refusal(args=("--generation-config", "./no/such/folder"))
    assert "no generation_config.json in ./no/such/folder" in log


def test_a_malformed_file_of_the_operators_is_refused(refusal):
    files = {"operator/generation_config.json": MALFORMED.model_file}
    log = refusal(args=folder()["args"], files=files)
    assert re.search(r"operator/generation_config\.json.*line 3", log)
