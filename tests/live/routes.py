"""Every route that a server may have: how to ask it for too much, or why that cannot be done."""

import re

import httpx

MESSAGES = [{"role": "user", "content": "Count from one to fifty."}]
TOO_MANY = 20

_CHAT = {"messages": MESSAGES, "max_tokens": TOO_MANY}


def _usage(key):
    return lambda reply: reply["usage"][key]


# The body of a request for TOO_MANY tokens, and how to count those in its reply.
TEXT_ROUTES = {
    "/v1/completions": ({"prompt": "1, 2,", "max_tokens": TOO_MANY}, _usage("completion_tokens")),
    "/v1/chat/completions": (_CHAT, _usage("completion_tokens")),
    "/v1/chat/completions/batch": (_CHAT | {"messages": [MESSAGES]}, _usage("completion_tokens")),
    "/invocations": (_CHAT, _usage("completion_tokens")),
    "/v1/messages": (_CHAT, _usage("output_tokens")),
    "/v1/responses": ({"input": MESSAGES, "max_output_tokens": TOO_MANY}, _usage("output_tokens")),
    "/inference/v1/generate": (
        {"token_ids": [1000], "sampling_params": {"max_tokens": TOO_MANY, "ignore_eos": True}},
        lambda reply: len(reply["choices"][0]["token_ids"]),
    ),
}
# Covered in test_speech.py.
SPEECH_ROUTES = ["/v1/audio/transcriptions", "/v1/audio/translations"]

_GENERATE_NOTHING = re.compile(
    r"/(de)?tokenize|/ping|.*/(de)?render|.*/count_tokens|.*/cancel|.*/abort_requests"
    r"|/is_scaling_elastic_ep|/scale_elastic_ep|/pooling|(/v1)?/score|/v1/embeddings"
    # These read the probabilities of a fixed answer; a client cannot choose its length.
    r"|/generative_scoring|/v1/decisions|/v1/systemone"
)


def served_routes(vllm):
    paths = httpx.get(f"{vllm.server.url}/openapi.json").raise_for_status().json()["paths"]
    return {path for path, methods in paths.items() if "post" in methods}


def unknown_routes(vllm):
    others = served_routes(vllm) - {*TEXT_ROUTES, *SPEECH_ROUTES}
    return {path for path in others if not _GENERATE_NOTHING.fullmatch(path)}
