"""A stand-in for `vllm serve` with a schema, stop strings, several choices and a true stream."""

import json
import random
import sys
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FIELDS = ["model", "prompt", "max_tokens", "temperature", "seed", "n", "stop"]
FIELDS += ["stream", "stream_options"]
BODY = {"content": {"application/json": {"schema": {"properties": {f: {} for f in FIELDS}}}}}
SCHEMA = {"paths": {"/v1/completions": {"post": {"requestBody": BODY}}}}


def choice(request, index):
    rng = random.Random(request.get("seed", 0) + index)
    letters = "GHIJKLMNOP" * 100
    if request.get("temperature", 1):
        letters = rng.choices(letters, k=len(letters))
    text = "".join(" " + letter for letter in letters[: request.get("max_tokens", 16)])
    stops = request.get("stop", [])
    for stop in [stops] if isinstance(stops, str) else stops:
        if stop and stop in text:
            return {"index": index, "text": text.partition(stop)[0], "finish_reason": "stop"}
    return {"index": index, "text": text, "finish_reason": "length"}


def events(reply):
    for whole in reply["choices"]:
        held_back = whole["text"][-2:]
        yield {"choices": [whole | {"text": whole["text"][:-2], "finish_reason": None}]}
        yield {"choices": [whole | {"text": held_back}]}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send(200, json.dumps(SCHEMA | {"data": [{"id": "model", "max_model_len": 512}]}))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/tokenize":
            self.send(200, json.dumps({"tokens": list(request["prompt"].encode())}))
        elif request.get("temperature", 0) < 0 or not isinstance(request.get("max_tokens", 0), int):
            self.send(400, json.dumps({"error": {"message": "that is out of range"}}))
        else:
            choices = [choice(request, index) for index in range(request.get("n", 1))]
            reply = {"id": str(uuid.uuid4()), "choices": choices}
            if request.get("stream"):
                text = "".join(f"data: {json.dumps(event)}\n\n" for event in events(reply))
                self.send(200, text, "text/event-stream")
            else:
                self.send(200, json.dumps(reply))

    def send(self, status, text, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def main():
    host, port = (sys.argv[sys.argv.index(flag) + 1] for flag in ("--host", "--port"))
    ThreadingHTTPServer.request_queue_size = 128
    ThreadingHTTPServer((host, int(port)), Handler).serve_forever()
