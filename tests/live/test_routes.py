"""No route gets past the cap, and no route goes untested."""

import pytest

from routes import TEXT_ROUTES, served_routes, unknown_routes
from setups import CAP, CAPPED

pytestmark = pytest.mark.server(CAPPED)


def test_every_generating_route_has_a_live_case(vllm):
    assert unknown_routes(vllm) == set(), "add each to routes.py"


def test_every_generating_route_holds_the_cap(vllm):
    found = {}
    for route in sorted(served_routes(vllm) & TEXT_ROUTES.keys()):
        body, count = TEXT_ROUTES[route]
        reply = vllm.post(route, temperature=0, **body)
        found[route] = count(reply.json()) if reply.is_success else reply.text
    assert found == dict.fromkeys({*found, "/v1/completions", "/v1/chat/completions"}, CAP)
