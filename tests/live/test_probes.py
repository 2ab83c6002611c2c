"""The gate's probes keep up with the server's API."""

import pytest

from setups import COUNTED
from vllm_series.checks.api import probes

pytestmark = pytest.mark.server(COUNTED)


def test_every_request_field_is_probed_or_excused(vllm):
    schema = probes.Schema(vllm.get("/openapi.json").json())
    assert "max_tokens" in schema.fields(probes.load().routes["chat"])
    assert probes.unprobed(schema) == [], f"probe or excuse each in {probes.FILE}"
