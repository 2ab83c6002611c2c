"""The generation config is read at start-up, and never again."""

import pytest

from client import APIS
from setups import PLAIN, QWEN

pytestmark = pytest.mark.server(PLAIN)


@pytest.mark.parametrize("api", APIS)
def test_a_change_to_the_file_does_not_reach_a_running_server(vllm, api):
    path = vllm.model / "generation_config.json"
    original = path.read_bytes()
    path.write_text('{"temperature": 0.2, "top_k": 3}')
    try:
        assert vllm.params(api).items() >= QWEN.items()
    finally:
        path.write_bytes(original)


@pytest.mark.parametrize("api", APIS)
def test_one_request_does_not_change_the_defaults_of_the_next(vllm, api):
    assert vllm.params(api, top_k=2)["top_k"] == 2
    assert vllm.params(api)["top_k"] == QWEN["top_k"]
