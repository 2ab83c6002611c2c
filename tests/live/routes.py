"""The routes of a test server. The harness's `audit` has the table of how to ask each."""

from client import HTTP
from vllm_series import live

MESSAGES = [{"role": "user", "content": "Count from one to fifty."}]
TOO_MANY = 20

# Covered in test_speech.py.
SPEECH_ROUTES = [route for route in live.routes.ROUTES if "/audio/" in route]
# A server has Cohere's route only if that client is installed, and in our environments it is not.
TEXT_ROUTES = live.routes.ROUTES.keys() - {*SPEECH_ROUTES, "/cohere/v2/chat"}


def tokens_from(vllm, route):
    """Ask a route for TOO_MANY tokens. Return how many it gave, or the text of its refusal."""
    request = live.routes.ROUTES[route].request(vllm.server.model, TOO_MANY, False)
    reply = HTTP.post(vllm.server.url + route, **request)
    if not reply.is_success:
        return reply.text
    count = live.routes.Count()
    count.add(reply.json())
    return count.tokens


def served_routes(vllm):
    paths = vllm.get("/openapi.json").json()["paths"]
    return {path for path, methods in paths.items() if "post" in methods}


def unknown_routes(vllm):
    others = served_routes(vllm) - live.routes.ROUTES.keys()
    return {path for path in others if not live.routes.GENERATES_NOTHING.fullmatch(path)}
