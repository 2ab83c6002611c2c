"""`audit` against a small server of our own. tests/live/test_audit.py has the real vLLM."""

import json
import os
import subprocess
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain, islice, repeat

import pytest

from world import COMMAND, ROOT

pytestmark = pytest.mark.slow

CHAT, KEY = "/v1/chat/completions", "k3y"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        pages = {
            "/v1/models": {"data": [{"id": name} for name in self.server.models]},
            "/openapi.json": {"paths": {path: {"post": {}} for path in self.server.routes}},
            "/v1/generation_config": {"policy": {"max_output_tokens": 8, **self.server.policy}},
        }
        allowed = self.headers["Authorization"] == f"Bearer {KEY}"
        if self.path in pages:
            self.send(200 if allowed else 401, json.dumps(pages[self.path]))
        else:
            self.send(101 if self.server.realtime else 403, "")

    def do_POST(self):
        self.server.asked.append(self.path)
        self.body = body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.routes[self.path](self, body.get("stream", False))

    def send(self, status, text, kind="application/json", **headers):
        self.send_response(status)
        for name, value in {"Content-Type": kind, **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def generates(whole=8, streamed=8, reason="length", ends=True):
    def reply(handler, stream):
        usage = {"completion_tokens": streamed if stream else whole}
        last = {"choices": [{"finish_reason": reason}], "usage": usage}
        events = [{"choices": [{"delta": {"content": "x"}}]}] * streamed + [last] * ends
        if stream:
            handler.send(
                200, "".join(f"data: {json.dumps(e)}\n\n" for e in events), "text/event-stream"
            )
        else:
            handler.send(200, json.dumps(last))

    return reply


@pytest.fixture
def start():
    servers = []

    def run(routes, models="m", realtime=False, **policy):
        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.routes, server.asked = routes, []
        server.models, server.realtime, server.policy = models, realtime, policy
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    yield run
    for server in servers:
        server.shutdown()


def audit(server, *options, key=KEY):
    env = os.environ | {"PYTHONPATH": str(ROOT / "harness"), "OPENAI_API_KEY": key}
    command = [*COMMAND, "audit", "--url", f"{server.url}/v1/", "--json", *options]
    done = subprocess.run(command, env=env, capture_output=True, text=True, cwd="/")
    assert key not in done.stdout + done.stderr and "is a bug" not in done.stderr
    return done.returncode, json.loads(done.stdout or "{}").get("routes"), done.stderr


def test_a_cap_that_holds_and_a_route_that_is_unknown(start):
    status, rows, said = audit(start({CHAT: generates(), "/tokenize": None, "/new": None}))
    assert status == 0 and "3 requests" in said
    assert rows[0] == {"route": CHAT, "verdict": "held", "tokens": 8}
    assert [(row["route"], row["verdict"]) for row in rows[1:]] == [("/new", "not tried")]


@pytest.mark.parametrize(
    "reply", [generates(whole=9), generates(streamed=9), generates(streamed=9, ends=False)]
)
def test_one_token_over_in_either_way_fails(start, reply):
    status, rows, _ = audit(start({"/v1/completions": generates(), CHAT: reply}))
    assert (status, rows[1]["verdict"], rows[1]["tokens"]) == (1, "over", 9)


def test_the_given_cap_beats_the_servers_word(start):
    assert audit(start({CHAT: generates()}), "--cap", "7")[0] == 1


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (generates(ends=False), "stream was cut short"),
        (generates(3, 3, "stop"), "stopped by itself"),
        (lambda h, _: h.send(200, "{", **{"Content-Length": "99"}), "reply was cut short"),
        (lambda h, _: h.send(502, "<html>Bad gateway", "text/html"), "HTTP 502 with an HTML page"),
        (lambda h, _: h.send(400, json.dumps({"error": f"bad {KEY}"})), "HTTP 400: bad ****"),
        (lambda h, s: generates()(h, s) if s else h.send(200, "[]"), "does not say how many"),
        (lambda h, _: time.sleep(1.5), "timed out"),
    ],
)
def test_a_route_that_cannot_be_tried_says_why_and_alone_is_no_pass(start, reply, reason):
    status, rows, said = audit(start({CHAT: reply}), "--timeout", "1")
    assert (status, rows[0]["verdict"]) == (1, "not tried")
    assert reason in rows[0]["reason"] and "no route could be tried" in said


def test_a_redirect_to_another_server_is_not_followed(start):
    other = start({CHAT: generates()})
    _, rows, _ = audit(start({CHAT: lambda h, _: h.send(307, "", Location=other.url + CHAT)}))
    assert "was not followed" in rows[0]["reason"] and other.asked == []


def test_a_wrong_key_is_named_and_not_shown(start):
    status, _, said = audit(start({CHAT: generates()}), key="wrong-secret")
    assert status == 1 and "HTTP 401: the key in OPENAI_API_KEY was refused" in said


def verdict(server, *options):
    status, rows, _ = audit(server, *options)
    return status, rows[0]["verdict"]


def when(is_over):
    """Hold the cap, but for the requests that `is_over` picks."""
    return lambda h, stream: generates(*[12, 12] * is_over(h.body))(h, stream)


@pytest.mark.parametrize(("limit", "expected"), [(8, (0, "held")), (9, (1, "over"))])
def test_a_server_that_rejects_must_reject_one_token_more_than_the_cap(start, limit, expected):
    def reply(handler, stream):
        asked = handler.body.get("max_tokens", 8)
        if asked > limit:
            handler.send(400, json.dumps({"error": f"the max_output_tokens limit allows {limit}"}))
        else:
            generates(asked, asked)(handler, stream)

    assert verdict(start({CHAT: reply})) == expected


@pytest.mark.parametrize(
    ("route", "event"),
    [
        (CHAT, {"choices": [{"delta": {"reasoning": "x"}}]}),
        ("/v1/responses", {"type": "response.output_text.delta", "delta": "x"}),
        ("/v1/messages", {"type": "content_block_delta", "delta": {"thinking": "x"}}),
    ],
)
def test_a_stream_is_counted_as_it_arrives(start, route, event):
    last = {"stop_reason": "max_tokens", "usage": {"output_tokens": 8}, "text": "all of it"}

    def sends(count):
        def reply(handler, stream):
            handler.send(200, "", "text/event-stream" if stream else "application/json")
            with suppress(OSError):
                for one in chain(islice(repeat(event), count) if stream else (), [last]):
                    text = f"data: {json.dumps(one)}\n\n" if stream else json.dumps(one)
                    handler.wfile.write(text.encode())

        return start({route: reply})

    assert verdict(sends(8)) == (0, "held")
    assert verdict(sends(9)) == verdict(sends(None)) == (1, "over")


@pytest.mark.parametrize(
    "is_over",
    [lambda b: b["model"] == "n", lambda b: "max_tokens" not in b, lambda b: b.get("n") == 2],
)
def test_every_model_no_limit_and_the_whole_request_are_tried(start, is_over):
    settings = {"models": "mn", "max_request_tokens": 10}
    assert verdict(start({CHAT: generates()}, **settings)) == (0, "held")
    assert verdict(start({CHAT: when(is_over)}, **settings)) == (1, "over")


def test_strict_fails_on_anything_that_was_not_tried(start):
    assert audit(start({CHAT: generates()}), "--strict")[0] == 0

    live = start({CHAT: generates()}, realtime=True)
    status, rows, _ = audit(live)
    assert (status, rows[1]["route"], rows[1]["verdict"]) == (0, "/v1/realtime", "not tried")
    assert audit(live, "--strict")[0] == 1

    def reply(h, stream):
        return generates()(h, stream) if h.body["model"] == "m" else h.send(404, "{}")

    mixed = start({CHAT: reply}, models="mn")
    status, _, said = audit(mixed)
    assert status == 0 and f"n on {CHAT}" in said
    assert audit(mixed, "--strict")[0] == 1


@pytest.mark.parametrize(("status", "expected"), [(400, 0), (404, 0), (429, 1), (504, 1)])
def test_a_known_route_that_errs_is_no_pass_though_another_held(start, status, expected):
    server = start({"/v1/completions": generates(), CHAT: lambda h, _: h.send(status, "{}")})
    found, rows, _ = audit(server)
    assert (found, rows[1].get("error", False)) == (expected, bool(expected))


def test_a_model_that_errs_is_no_pass_though_another_held(start):
    def reply(h, stream):
        return generates()(h, stream) if h.body["model"] == "m" else h.send(504, "{}")

    assert verdict(start({CHAT: reply}, models="mn")) == (1, "not tried")


@pytest.mark.parametrize("cap", [8, None])
@pytest.mark.parametrize("key", ["max_output_tokens", "max_request_tokens"])
def test_a_profiles_model_is_held_to_its_own_limit(start, cap, key):
    def gives(tokens):
        def reply(h, stream):
            generates(*[tokens] * 2 * (h.body["model"] == "n"))(h, stream)

        return start({CHAT: reply}, models="mn", max_output_tokens=cap, profiles={"n": {key: 4}})

    assert verdict(gives(4)) == (0, "held")
    assert verdict(gives(5)) == (1, "over")


@pytest.mark.parametrize(
    ("route", "wrap"),
    [
        (CHAT, lambda text: {"choices": [{"message": {"content": text}}]}),
        ("/v1/responses", lambda text: {"output": [{"content": [{"text": text}]}]}),
        ("/v1/messages", lambda text: {"content": [{"text": text}]}),
    ],
)
def test_a_reply_that_is_far_longer_than_its_usage_is_over(start, route, wrap):
    def says(text):
        def reply(h, stream):
            whole = wrap(text) | {"usage": {"output_tokens": 8}}
            return generates()(h, stream) if stream else h.send(200, json.dumps(whole))

        return start({route: reply})

    assert verdict(says("word " * 8)) == (0, "held")
    assert verdict(says("word " * 100)) == verdict(says("x" * 1000)) == (1, "over")
