"""`max_tokens: null` in a completion means no limit of the client's."""

import pytest

from client import tokens, usage
from setups import CAP, COUNTED, PLAIN, SMALL_CONTEXT


@pytest.mark.server(PLAIN)
@pytest.mark.only("null-is-16")
def test_it_is_the_same_as_leaving_the_field_out(vllm):
    assert usage(vllm.ask("completion", max_tokens=None)) == (16, "length")


@pytest.mark.server(PLAIN)
@pytest.mark.unless("null-is-16")
def test_it_runs_to_the_end_of_the_context(vllm):
    prompt = tokens(SMALL_CONTEXT - 20)
    assert usage(vllm.ask("completion", prompt, max_tokens=None)) == (20, "length")
    assert vllm.streamed("completion", prompt, max_tokens=None) == (20, "length")


@pytest.mark.server(COUNTED)
def test_the_cap_still_holds(vllm):
    assert usage(vllm.ask("completion", tokens(SMALL_CONTEXT - 20), max_tokens=None)) == (
        CAP,
        "length",
    )
