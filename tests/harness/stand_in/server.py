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
from collections import Counter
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
REPEATS = Counter()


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


def with_noise(logits, rng):
    """In bfloat16, as on a card: the last bits differ from call to call, and then are rounded."""
    if OPTIONS.dtype != "bfloat16":
        return logits
    return {w: round(rng.gauss(v, OPTIONS.noise) * 8) / 8 for w, v in logits.items()}


def log_softmax(logits):
    most = max(logits.values())
    total = most + math.log(sum(math.exp(value - most) for value in logits.values()))
    return sorted(((" " + w, v - total) for w, v in logits.items()), key=lambda p: -p[1])


def for_sampling(logits, request, written):
    logits = dict(logits)
    for token, bias in request.get("logit_bias", {}).items():
        logits[WORDS[int(token) % len(WORDS)]] += bias
    for word in set(written):
        logits[word] -= request.get("presence_penalty", 0)
        logits[word] -= request.get("frequency_penalty", 0) * written.count(word)
    temperature = request.get("temperature", 1) or 1
    kept = sorted(logits, key=lambda word: -logits[word])
    if request.get("top_k", -1) > 0:
        kept = kept[: request["top_k"]]
    scaled = {word: logits[word] / temperature for word in kept}
    shares = [math.exp(value) for _, value in log_softmax(scaled)]
    return {
        word: scaled[word]
        for rank, word in enumerate(kept)
        if sum(shares[:rank]) <= request.get("top_p", 1)
        and shares[rank] >= request.get("min_p", 0) * shares[0]
    }


def generate(text, request):
    rng = random.Random(request.get("seed"))
    # Each tree has its own noise, and so has each repeat of a request. A test's luck is fixed.
    asked = json.dumps([text, request | {"model": Path(__file__).parents[1].name}])
    REPEATS[asked] += 1
    noise = random.Random(f"{asked} {REPEATS[asked]}")
    written = []
    for _ in range(request.get("max_tokens", 16)):
        logits = with_noise(logits_after(text, request.get("repetition_penalty", 1)), noise)
        ranked = log_softmax(for_sampling(logits, request, written))
        luck = {" " + word: -math.log(rng.expovariate(1)) for word in WORDS}
        choice = ranked[0]
        if request.get("temperature", 1):
            choice = max(ranked, key=lambda pair: pair[1] + luck[pair[0]])
        if OPTIONS.logprobs_mode != "processed_logprobs":
            ranked = log_softmax(logits)
        # vLLM fills its list with tokens that sampling has ruled out.
        ranked += [(" " + word, -9999.0) for word in WORDS if " " + word not in dict(ranked)]
        text += choice[0]
        written.append(choice[0].strip())
        yield choice[0], dict([*ranked[:5], (choice[0], dict(ranked)[choice[0]])])


def echoed(ids):
    """The log probability of each byte of a text, and of one more."""
    values = [
        -SCALE * (1 + zlib.crc32(bytes(ids[: end + 1])) % 9) / 9 for end in range(len(ids) + 1)
    ]
    logprobs = {"token_logprobs": values, "top_logprobs": [{"": -0.5}] * len(values)}
    return 200, {"choices": [{"index": 0, "logprobs": logprobs}]}


def reply(request, chat):
    prompt = request["messages"][-1]["content"] if chat else request["prompt"]
    if isinstance(prompt, list):  # Token ids, which here are bytes.
        ids = prompt[0] if isinstance(prompt[0], list) else prompt
        if request.get("echo"):
            return echoed(ids)
        prompt = "".join(map(chr, ids))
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
        self.send(200, json.dumps({"data": [{"id": "model", "max_model_len": 2048}]}))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/tokenize":
            self.send(200, json.dumps({"tokens": list(request["prompt"].encode())}))
            return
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
    parser.add_argument("--dtype")
    parser.add_argument("--noise", type=float, default=0.02)
    parser.add_argument("--logprobs-mode")
    OPTIONS = parser.parse_known_args(sys.argv[2:])[0]
    print("started with", *sys.argv[1:], flush=True)
    DEFAULTS = {}
    if OPTIONS.generation_config == "auto":
        DEFAULTS = json.loads(Path(OPTIONS.model, "generation_config.json").read_text())
    ThreadingHTTPServer.request_queue_size = 128
    ThreadingHTTPServer((OPTIONS.host, OPTIONS.port), Handler).serve_forever()
