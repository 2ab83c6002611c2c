"""The gate's probes keep up with the server's API."""

import pytest

from setups import COUNTED
from vllm_series import live

pytestmark = pytest.mark.server(COUNTED)


def test_every_request_field_is_probed_or_excused(vllm):
    unprobed = live.unprobed_fields(vllm.get("/openapi.json").json())
    assert unprobed == [], "probe or excuse each in the harness's checks/replies/probes.toml"
