"""A project's own live test, on the shipped fixtures."""

import pytest

from setups import Setup


@pytest.mark.server(Setup("limit"))
def test_the_default_length(vllm):
    assert vllm.post("/v1/completions", prompt="a").json()["usage"]["completion_tokens"] == 16
