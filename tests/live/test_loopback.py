"""A server that the harness starts cannot be reached from another machine."""

import pytest

from setups import PLAIN


@pytest.mark.server(PLAIN)
def test_every_process_listens_only_on_loopback(vllm):
    assert vllm.public_addresses() == []
