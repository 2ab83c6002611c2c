"""Asking a server to continue each prompt, greedily and with seeded sampling."""

import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any

import httpx
from msgspec import Struct

from vllm_series.checks.accuracy import modes
from vllm_series.checks.accuracy.modes import Mode
from vllm_series.serving import http_client, prompts
from vllm_series.serving.prompts import Prompt
from vllm_series.serving.server import Server
from vllm_series.system import process
from vllm_series.system.errors import SeriesError

TOP_TOKENS = 5

# Traits of an engine that returns no log probabilities, and of one that cannot batch a request
# that has top-k with one that has not.
NO_LOGPROBS = "no-logprobs"
NO_MIXED_SAMPLING = "no-mixed-sampling"

_FEW_PROMPTS = 2
_AT_ONCE = 32
_TIMEOUT_SECONDS = 900
# vLLM reports a token that cannot be sampled with a log probability of -9999.
_IMPOSSIBLE = -9000


class Batching(Enum):
    """How the requests are sent. That decides a server's batches, and so its rounding."""

    TOGETHER = auto()
    # Backwards, and fewer at a time: the batches differ as much as chance can make them.
    REGROUPED = auto()
    # One at a time: the batches are always the same.
    ALONE = auto()


@dataclass(frozen=True)
class CompletionRequest:
    prompt: Prompt
    mode: Mode

    @property
    def where(self) -> str:
        return f"{self.prompt.source}, {self.mode.name}"


class Token(Struct, frozen=True):
    text: str
    # The log probability of the likeliest tokens at this place, by their text.
    top: dict[str, float]
    # Whether two of those tokens have the same text, so that the list lacks one of them.
    merged: bool = False

    @property
    def ranked(self) -> list[float]:
        """The log probabilities that are known to be the highest, in order.

        The chosen token is always listed, however unlikely. In a chat it displaces another.
        """
        values = sorted(self.top.values(), reverse=True)
        if len(values) >= TOP_TOKENS and self.top.get(self.text) == values[-1]:
            values.pop()
        return values[:TOP_TOKENS]


class Reply(Struct, frozen=True):
    text: str = ""
    finish: str = ""
    tokens: list[Token] = []
    # The server's answer, if it refused the request.
    error: str = ""


def for_prompts(general: Sequence[Prompt], *, closely: bool = False) -> list[CompletionRequest]:
    """Return the requests for the `general` prompts, followed by those for the sampler.

    Without noise, a few of the sampler's are enough. `closely` gives all of them.
    """
    for_sampler = prompts.for_sampler()[: None if closely else _FEW_PROMPTS]
    return [
        *(CompletionRequest(prompt, mode) for prompt in general for mode in modes.GENERAL),
        *(CompletionRequest(prompt, mode) for prompt in for_sampler for mode in modes.SAMPLER),
    ]


def _token(text: str, top: dict[str, float | None]) -> Token:
    possible = {k: v for k, v in top.items() if v is not None and v > _IMPOSSIBLE}
    return Token(text, possible, merged=len(possible) == len(top) < TOP_TOKENS)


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


def _ask(
    client: httpx.Client, server: Server, request: CompletionRequest, *, logprobs: bool
) -> Reply:
    content = request.prompt.content
    body = {"model": server.model, "max_tokens": request.prompt.tokens, **request.mode.fields}
    if "seed" in body:
        # With one seed for all, every prompt would get the same luck at each place.
        body["seed"] += zlib.crc32(request.prompt.source.encode())
    if isinstance(content, str):
        route = "completions"
        body["prompt"] = content
        wanted = {"logprobs": TOP_TOKENS}
    else:
        route = "chat/completions"
        body["messages"] = content
        wanted = {"logprobs": True, "top_logprobs": TOP_TOKENS}
    try:
        answer = client.post(f"{server.url}/v1/{route}", json=body | (wanted if logprobs else {}))
        if not answer.is_success:
            return Reply(error=f"HTTP {answer.status_code}: {answer.text[:500]}")
        return _reply(answer.json()["choices"][0])
    except (httpx.HTTPError, ValueError, LookupError, TypeError) as error:
        server.require_alive()
        message = f"no usable reply to {request.where}: {type(error).__name__}: {error}"
        raise SeriesError(message, f"The server's log is in {server.log}") from None


def ask(
    server: Server,
    requests: Sequence[CompletionRequest],
    traits: Collection[str],
    batching: Batching,
) -> list[Reply]:
    """Return the reply to each request, from an engine with these `traits`."""
    groups: dict[Mode | None, list[CompletionRequest]] = {}
    for request in requests:
        groups.setdefault(request.mode if NO_MIXED_SAMPLING in traits else None, []).append(request)
    replies: dict[str, Reply] = {}
    with http_client.shared(_TIMEOUT_SECONDS) as client:
        send = partial(_ask, client, server, logprobs=NO_LOGPROBS not in traits)
        for group in groups.values():
            at_once = min(len(group), _AT_ONCE)
            if batching is Batching.REGROUPED:
                group.reverse()
                at_once = max(1, at_once // 3)
            elif batching is Batching.ALONE:
                at_once = 1
            answers = process.in_parallel(send, group, at_once)
            replies |= dict(zip((request.where for request in group), answers, strict=True))
    return [replies[request.where] for request in requests]
