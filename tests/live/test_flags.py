"""The ways in which deployments write their flags, none of which may drop the cap."""

import pytest

from client import APIS, usage
from setups import POLICY, POLICY_CAP

pytestmark = pytest.mark.server(POLICY)


def test_config_with_an_equals_sign(vllm):
    assert usage(vllm.ask("completion", max_tokens=20)) == (POLICY_CAP, "length")


def test_a_later_flag_keeps_the_cap(vllm):
    params = vllm.params("chat", max_tokens=20)
    assert (params["max_tokens"], params["top_k"], params["temperature"]) == (POLICY_CAP, 5, 0.5)


@pytest.mark.parametrize("api", APIS)
def test_more_than_the_context_is_lowered_to_the_cap(vllm, api):
    assert usage(vllm.ask(api, max_tokens=32000)) == (POLICY_CAP, "length")
