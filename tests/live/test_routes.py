"""No route gets past the cap, and no route goes untested."""

import pytest

from routes import TEXT_ROUTES, served_routes, tokens_from, unknown_routes
from setups import CAP, COUNTED

pytestmark = pytest.mark.server(COUNTED)


def test_every_generating_route_has_a_live_case(vllm):
    assert unknown_routes(vllm) == set(), "add each to the routes of `audit`"


def test_every_generating_route_holds_the_cap(vllm):
    found = {route: tokens_from(vllm, route) for route in served_routes(vllm) & TEXT_ROUTES}
    assert found == dict.fromkeys({*found, "/v1/completions", "/v1/chat/completions"}, CAP)
