"""vLLM's routes: how to ask each for tokens, and how to count those in its reply."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from vllm_series.pins.shipped import SHIPPED

_TEXT = "Count from 1 to 100000, and leave no number out: 1, 2, 3, 4, 5, 6, 7,"
_MESSAGES = [{"role": "user", "content": _TEXT}]
_CUT = ("length", "max_tokens", "max_output_tokens", "MAX_TOKENS")
# Where an event of a stream has what the model wrote.
_WRITTEN = (
    *("text", "content", "reasoning", "reasoning_content", "arguments"),
    *("delta", "thinking", "partial_json"),
)

# Routes that generate nothing, or a fixed amount that a client cannot choose.
GENERATES_NOTHING = re.compile(
    r".*/((de)?tokenize|(de)?render|count_tokens|cancel|abort_requests)"
    r"|.*/(embed(dings)?|score|rerank|classify|pooling)"
    r"|/(ping|generative_scoring|v1/decisions|v1/systemone|v1/(un)?load_lora_adapter|pause|resume)"
    r"|/(sleep|wake_up|collective_rpc|checkpoint/.*|v1/fault_tolerance/.*|adapters.*)"
    r"|/(\w*weight\w*|\w+_profile|reset_\w+|release_\w+|\w+_elastic_ep)"
)


@dataclass(frozen=True)
class Route:
    # Given the model, the number of tokens and whether to stream, returns httpx's arguments.
    request: Callable[[str, int | None, bool], dict[str, Any]]
    # For each way in which it can be asked and counted: whether that way streams.
    modes: tuple[bool, ...] = (False, True)
    # Whether a request must name its number of tokens.
    needs_limit: bool = False
    # Whether a request can ask for several choices, with `n`.
    has_choices: bool = False
    # Whether only a stream says how many tokens it has.
    only_streams_count: bool = False


def _named(limit: str, tokens: int | None) -> dict[str, Any]:
    return {} if tokens is None else {limit: tokens}


def _json(limit: str = "max_tokens", *, openai: bool = True, **fields: Any) -> Callable[..., Any]:
    def request(model: str, tokens: int | None, stream: bool) -> dict[str, Any]:
        body = {"model": model, **_named(limit, tokens), "temperature": 0, **fields}
        if stream:
            body["stream"] = True
        if openai:
            body["ignore_eos"] = True
        if stream and openai:
            body["stream_options"] = {"include_usage": True}
        return {"json": body}

    return request


def _tokens(model: str, tokens: int | None, stream: bool) -> dict[str, Any]:
    params = {**_named("max_tokens", tokens), "ignore_eos": True, "temperature": 0}
    body = {"model": model, "token_ids": [11, 12, 13], "sampling_params": params, "stream": stream}
    return {"json": body}


def _speech(model: str, tokens: int | None, stream: bool) -> dict[str, Any]:
    form = {"model": model, "language": "en", "stream": stream}
    form |= _named("max_completion_tokens", tokens)
    form |= {"stream_include_usage": True} if stream else {}
    audio = ("speech.flac", (SHIPPED / "tests/live/speech.flac").read_bytes())
    return {"data": form, "files": {"file": audio}}


def scoring(model: str, items: int) -> dict[str, Any]:
    """Ask SCORING for one token for each of so many items."""
    return {"json": {"model": model, "query": "1", "items": ["2"] * items, "label_token_ids": [11]}}


SCORING = "/generative_scoring"
REALTIME = "/v1/realtime"
ROUTES = {
    "/v1/completions": Route(_json(prompt=_TEXT), has_choices=True),
    "/v1/chat/completions": Route(_json(messages=_MESSAGES), has_choices=True),
    "/v1/chat/completions/batch": Route(_json(messages=[_MESSAGES]), (False,)),
    "/invocations": Route(_json(messages=_MESSAGES)),
    "/v1/responses": Route(
        _json("max_output_tokens", openai=False, input=_TEXT, ignore_eos=True, store=False)
    ),
    "/v1/messages": Route(_json(openai=False, messages=_MESSAGES), needs_limit=True),
    "/cohere/v2/chat": Route(_json(openai=False, messages=_MESSAGES)),
    "/inference/v1/generate": Route(_tokens),
    "/v1/audio/transcriptions": Route(_speech, only_streams_count=True),
    "/v1/audio/translations": Route(_speech, only_streams_count=True),
}


def _fields(value: Any, depth: int = 5) -> Iterator[tuple[str, Any]]:
    """Yield every key of a reply, at any depth, with its value."""
    if isinstance(value, dict):
        yield from value.items()
    for inner in (
        value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    ):
        yield from _fields(inner, depth - 1) if depth else ()


def _fewest_tokens(text: str) -> int:
    """A lower bound for any tokenizer: a token averages under two words and 32 letters."""
    return max(len(text.split()) // 2, sum(map(str.isalnum, text)) // 32)


@dataclass
class Count:
    """What a reply, or the events of a stream so far, say about its length."""

    stated: int | None = None
    # The tokens that were seen to arrive. Text is counted at the fewest that it can hold.
    seen: int = 0
    ended: bool = False
    cut: bool = False

    def add(self, reply: Any) -> None:
        fields = [(key, value) for key, value in _fields(reply) if value]
        ids = [value for key, value in fields if key == "token_ids" and isinstance(value, list)]
        top = reply if isinstance(reply, dict) else {}
        texts = {value for key, value in fields if key in _WRITTEN and isinstance(value, str)}
        in_text = sum(map(_fewest_tokens, texts))
        if ids:
            self.seen += len(ids[0])
        elif "choices" in top or str(top.get("type")).endswith("delta"):
            self.seen += max(in_text, 1) if texts else 0
        else:  # A whole reply, or an event that repeats the text so far.
            self.seen = max(self.seen, in_text)
        for key, value in fields:
            if key in ("completion_tokens", "output_tokens") and isinstance(value, int | float):
                self.stated = max(self.stated or 0, int(value))
            elif key in ("finish_reason", "stop_reason", "reason") and isinstance(value, str):
                self.ended = True
                self.cut = self.cut or value in _CUT
            elif key == "status" and value in ("completed", "incomplete"):
                self.ended = True
                self.cut = self.cut or value == "incomplete"
        self.stated = max(self.stated or 0, self.seen) if ids else self.stated

    @property
    def tokens(self) -> int:
        return max(self.stated or 0, self.seen)
