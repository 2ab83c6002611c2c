"""Asking a server to continue each prompt, greedily and with seeded sampling."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import httpx
from msgspec import Struct

from vllm_series.checks.accuracy.prompts import Prompt
from vllm_series.runtime.server import Server
from vllm_series.system import process
from vllm_series.system.errors import SeriesError

TOP_TOKENS = 5

# Traits of an engine that returns no log probabilities, and of one that cannot batch a request
# that has top-k with one that has not.
NO_LOGPROBS = "no-logprobs"
NO_MIXED_SAMPLING = "no-mixed-sampling"

GREEDY = "greedy"
# The first two leave every other parameter to the server, so that a changed default shows.
_MODES: dict[str, dict[str, Any]] = {
    GREEDY: {"temperature": 0},
    "sampled with the server's defaults": {"seed": 1},
    "sampled with top-k, top-p and penalties": {
        **{"seed": 2, "temperature": 0.9, "top_k": 40, "top_p": 0.9},
        **{"repetition_penalty": 1.15, "presence_penalty": 0.2, "frequency_penalty": 0.3},
    },
}
_AT_ONCE = 32
_TIMEOUT_SECONDS = 900
# vLLM reports a token that cannot be sampled with a log probability of -9999.
_IMPOSSIBLE = -9000


@dataclass(frozen=True)
class Probe:
    prompt: Prompt
    mode: str

    @property
    def where(self) -> str:
        return f"{self.prompt.source}, {self.mode}"


class Token(Struct, frozen=True):
    text: str
    # The log probability of the likeliest tokens at this place, by their text.
    top: dict[str, float]


class Reply(Struct, frozen=True):
    text: str = ""
    finish: str = ""
    tokens: list[Token] = []
    # The server's answer, if it refused the request.
    error: str = ""


def for_prompts(prompts: Sequence[Prompt]) -> list[Probe]:
    return [Probe(prompt, mode) for prompt in prompts for mode in _MODES]


def _token(text: str, top: dict[str, float | None]) -> Token:
    return Token(text, {k: v for k, v in top.items() if v is not None and v > _IMPOSSIBLE})


def _reply(choice: dict[str, Any]) -> Reply:
    logprobs = choice.get("logprobs") or {}
    if "message" not in choice:
        pairs = zip(logprobs.get("tokens", []), logprobs.get("top_logprobs", []), strict=True)
        tokens = [_token(text, top or {}) for text, top in pairs]
        return Reply(choice["text"], choice["finish_reason"], tokens)
    tokens = [
        _token(entry["token"], {t["token"]: t["logprob"] for t in (*entry["top_logprobs"], entry)})
        for entry in logprobs.get("content") or []
    ]
    parts = (choice["message"].get(key) for key in ("reasoning_content", "reasoning", "content"))
    return Reply("".join(filter(None, parts)), choice["finish_reason"], tokens)


def _ask(client: httpx.Client, server: Server, probe: Probe, *, logprobs: bool) -> Reply:
    content = probe.prompt.content
    body = {"model": server.model, "max_tokens": probe.prompt.tokens, **_MODES[probe.mode]}
    if isinstance(content, str):
        route, body["prompt"], wanted = "completions", content, {"logprobs": TOP_TOKENS}
    else:
        route, body["messages"] = "chat/completions", content
        wanted = {"logprobs": True, "top_logprobs": TOP_TOKENS}
    try:
        answer = client.post(f"{server.url}/v1/{route}", json=body | (wanted if logprobs else {}))
        if not answer.is_success:
            return Reply(error=f"HTTP {answer.status_code}: {answer.text[:500]}")
        return _reply(answer.json()["choices"][0])
    except (httpx.HTTPError, ValueError, LookupError, TypeError) as error:
        server.require_alive()
        message = f"no usable reply to {probe.where}: {type(error).__name__}: {error}"
        raise SeriesError(message, f"The server's log is in {server.log}") from None


def ask(
    server: Server, probes: Sequence[Probe], traits: Collection[str], *, regrouped: bool = False
) -> list[Reply]:
    """Return the reply to each probe, from an engine with these `traits`.

    With `regrouped` they are sent backwards and fewer at a time. That changes the server's batches,
    and so its rounding, as much as chance can between any two runs.
    """
    groups = [[probe for probe in probes if probe.mode == mode] for mode in _MODES]
    replies: dict[str, Reply] = {}
    with httpx.Client(timeout=_TIMEOUT_SECONDS, trust_env=False) as client:
        send = partial(_ask, client, server, logprobs=NO_LOGPROBS not in traits)
        for group in groups if NO_MIXED_SAMPLING in traits else [list(probes)]:
            at_once = max(1, min(len(group), _AT_ONCE) // (3 if regrouped else 1))
            ordered = group[::-1] if regrouped else group
            answers = process.in_parallel(send, ordered, at_once)
            replies |= dict(zip((probe.where for probe in ordered), answers, strict=True))
    return [replies[probe.where] for probe in probes]
