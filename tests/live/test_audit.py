"""The harness's `audit` finds no route over the cap. On a stock release it finds those that are."""

import pytest

from routes import TEXT_ROUTES, served_routes
from setups import CAP, COUNTED
from vllm_series import live


@pytest.mark.server(COUNTED)
def test_the_audit_finds_nothing(vllm):
    found = {row.route: row for row in live.audit(vllm.server.url, CAP, 120).routes}
    assert found.keys() == served_routes(vllm) & TEXT_ROUTES
    assert [row for row in found.values() if (row.verdict, row.tokens) != ("held", CAP)] == []
