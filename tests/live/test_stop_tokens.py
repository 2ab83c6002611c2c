"""A folder that holds only defaults does not cost the model its stop tokens."""

import pytest

from setups import CAPPED, H


@pytest.mark.server(CAPPED)
def test_the_models_stop_tokens_stay(vllm):
    assert vllm.stop_id() == H
