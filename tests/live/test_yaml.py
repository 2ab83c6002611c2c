"""The override as a mapping in a --config file, over `vllm`."""

import pytest

from client import usage
from setups import FROM_YAML

pytestmark = pytest.mark.server(FROM_YAML)


def test_the_cap_holds(vllm):
    assert usage(vllm.ask("chat", max_tokens=40)) == (8, "length")


def test_the_override_holds_the_only_defaults(vllm):
    assert vllm.params("chat").items() >= {"top_k": 5, "temperature": 1, "top_p": 1}.items()


def test_numbers_are_read_as_in_a_flag(vllm):
    assert vllm.params("chat")["min_p"] == 0.05
