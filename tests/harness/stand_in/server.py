"""A stand-in for `vllm serve`, with a toy model whose tokens are words. It goes into a release.

Tests plant faults by replacing pieces of this text, as a patch to vLLM would.
"""

import argparse
import json
import math
import random
import re
import sys
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

WORDS = " ".join(
    [
        "attic kitchen garden garage cellar bedroom barn office library basement closet shed",
        "the a and of to in it was",
    ]
).split()
SCALE = 1.0
DEFAULT_SOURCE = "vllm"


def logits_after(text, penalty):
    """Seeded by the text. A story's own place leads, by a margin that a penalty can overturn."""
    rng = random.Random(zlib.crc32(text.encode()))
    logits = {word: rng.gauss(0, 2) for word in WORDS}
    if story := re.search(r"in the (\w+)\. To fetch .* goes to the$", text):
        logits["kitchen"] = 20
        logits[story[1]] = 20 + rng.uniform(-1, 5)
    for word in set(re.findall(r"\w+", text)) & set(WORDS):
        logits[word] = logits[word] / penalty if logits[word] > 0 else logits[word] * penalty
    return {word: logit * SCALE for word, logit in logits.items()}


def generate(text, request):
    rng = random.Random(request.get("seed"))
    for _ in range(request.get("max_tokens", 16)):
        logits = logits_after(text, request.get("repetition_penalty", 1))
        total = math.log(sum(map(math.exp, logits.values())))
        ranked = sorted(((" " + w, v - total) for w, v in logits.items()), key=lambda p: -p[1])
        choice = ranked[0]
        if request.get("temperature", 1):
            choice = rng.choices(ranked, [math.exp(value) for _, value in ranked])[0]
        text += choice[0]
        yield choice[0], dict([*ranked[:5], choice])


def reply(request, chat):
    prompt = request["messages"][-1]["content"] if chat else request["prompt"]
    if len(prompt) > OPTIONS.max_model_len:
        return 400, {"error": {"message": f"the context is {OPTIONS.max_model_len} tokens"}}
    tokens = list(generate(prompt, DEFAULTS | request))
    text = "".join(token for token, _ in tokens)
    choice = {"index": 0, "finish_reason": "length"}
    choice |= {"message": {"content": text}} if chat else {"text": text}
    if request.get("logprobs") and chat:
        entries = [[{"token": t, "logprob": v} for t, v in top.items()] for _, top in tokens]
        choice["logprobs"] = {
            "content": [
                {"token": token, "logprob": top[token], "top_logprobs": listed}
                for (token, top), listed in zip(tokens, entries, strict=True)
            ]
        }
    elif request.get("logprobs"):
        names, tops = zip(*tokens, strict=True)
        choice["logprobs"] = {"tokens": names, "top_logprobs": tops}
    return 200, {"choices": [choice], "usage": {"completion_tokens": len(tokens)}}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send(200, "{}")

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, body = reply(request, "chat" in self.path)
        if request.get("stream"):
            events = [json.dumps(body), json.dumps(body | {"choices": []}), "[DONE]"]
            self.send(
                status, "".join(f"data: {event}\n\n" for event in events), "text/event-stream"
            )
        else:
            self.send(status, json.dumps(body))

    def send(self, status, text, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def main():
    global OPTIONS, DEFAULTS
    parser = argparse.ArgumentParser()
    parser.add_argument("model")
    parser.add_argument("--host", required=True)
    parser.add_argument("--port", type=int)
    parser.add_argument("--max-model-len", type=int, default=2048)
    parser.add_argument("--generation-config", default=DEFAULT_SOURCE)
    OPTIONS = parser.parse_known_args(sys.argv[2:])[0]
    print("started with", *sys.argv[1:], flush=True)
    DEFAULTS = {}
    if OPTIONS.generation_config == "auto":
        DEFAULTS = json.loads(Path(OPTIONS.model, "generation_config.json").read_text())
    ThreadingHTTPServer.request_queue_size = 128
    ThreadingHTTPServer((OPTIONS.host, OPTIONS.port), Handler).serve_forever()
