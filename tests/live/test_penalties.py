"""presence_penalty and frequency_penalty as defaults."""

import pytest

from client import APIS
from setups import OVERRIDDEN

pytestmark = pytest.mark.server(OVERRIDDEN)


@pytest.mark.parametrize("api", APIS)
def test_they_apply_when_omitted_and_an_explicit_zero_wins(vllm, api):
    found = vllm.params(api)
    assert (found["presence_penalty"], found["frequency_penalty"]) == (0.5, 0.25)
    found = vllm.params(api, presence_penalty=0)
    assert (found["presence_penalty"], found["frequency_penalty"]) == (0, 0.25)
