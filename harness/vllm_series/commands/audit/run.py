"""Trying each route in turn, and giving it a verdict."""

from dataclasses import dataclass
from enum import StrEnum
from http import HTTPStatus
from typing import Any

from vllm_series.commands.audit.client import Client, ReplyError
from vllm_series.commands.audit.routes import GENERATES_NOTHING, ROUTES, Count
from vllm_series.system import console, hints
from vllm_series.system.errors import SeriesError, UsageError

# How many tokens past the cap are asked for.
_EXCESS = 8
# Were the reason a server's limit, a refusal would name it in one of these ways.
_NAMES_A_LIMIT = ("max_output_tokens limit", "max_request_tokens limit")


class RouteVerdict(StrEnum):
    HELD = "held"
    OVER = "over"
    NOT_TRIED = "not tried"


@dataclass(frozen=True)
class Row:
    route: str
    verdict: RouteVerdict
    tokens: int | None = None
    reason: str = ""


@dataclass(frozen=True)
class Audit:
    cap: int
    routes: list[Row]


def run(url: str, cap: int | None, timeout: float) -> Audit:
    client = Client(url, timeout)
    model = _model(client)
    cap = cap or _cap(client)
    listed = _listed(client)
    known = ROUTES.keys()
    names = [name for name in known if listed is None or name in listed]
    requests = sum(len(ROUTES[name].modes) for name in names)
    console.say(
        f"Sending {console.count(requests, 'request')} to {client.base}, one at a time. Each asks "
        f"{model} for {cap + _EXCESS} tokens, so {requests * (cap + _EXCESS)} at most in all."
    )
    rows = [_try(client, name, model, cap) for name in names]
    rows += [
        Row(name, RouteVerdict.NOT_TRIED, reason="an unknown route; it may generate")
        for name in sorted(listed or ())
        if name not in known and not GENERATES_NOTHING.fullmatch(name)
    ]
    return Audit(cap, rows)


def _model(client: Client) -> str:
    try:
        return str(client.json("GET", "/v1/models")["data"][0]["id"])
    except ReplyError as error:
        raise SeriesError(f"{client.base}/v1/models: {error}") from None
    except (LookupError, TypeError):
        raise SeriesError(f"{client.base}/v1/models lists no model, so it is not vLLM") from None


def _cap(client: Client) -> int:
    try:
        policy = client.json("GET", "/v1/generation_config")["policy"]
        cap = policy["max_output_tokens"] or policy.get("max_request_tokens")
        why = "the server says that it has no cap"
    except (ReplyError, LookupError, TypeError) as error:
        cap = None
        why = f"the server does not say what its cap is (/v1/generation_config: {error})"
    if not isinstance(cap, int) or cap < 1:
        raise UsageError(why, f"Give the cap that you expect, as in {hints.option('cap', 1024)}.")
    return cap


def _listed(client: Client) -> set[str] | None:
    try:
        paths = client.json("GET", "/openapi.json")["paths"]
        return {path for path, methods in paths.items() if "post" in methods}
    except (ReplyError, LookupError, TypeError, AttributeError) as error:
        console.warn(f"the server lists no routes (/openapi.json: {error}); trying the known ones")
        return None


def _try(client: Client, route: str, model: str, cap: int) -> Row:
    """A route has held only if it held in each way of asking."""
    rows = [_ask(client, route, model, cap, stream=stream) for stream in ROUTES[route].modes]
    order = [RouteVerdict.OVER, RouteVerdict.NOT_TRIED, RouteVerdict.HELD]
    return min(rows, key=lambda row: (order.index(row.verdict), -(row.tokens or 0)))


def _ask(client: Client, route: str, model: str, cap: int, *, stream: bool) -> Row:
    content = ROUTES[route].request(model, cap + _EXCESS, stream)
    count = Count()
    problem = ""
    try:
        replies = (
            client.events(route, **content) if stream else [client.json("POST", route, **content)]
        )
        for reply in replies:
            _require_no_error(client, reply)
            count.add(reply)
    except ReplyError as error:
        if error.status == HTTPStatus.BAD_REQUEST and any(n in str(error) for n in _NAMES_A_LIMIT):
            return Row(route, RouteVerdict.HELD, 0, "it rejects a request for more")
        problem = str(error)
    way = "streaming" if stream else "not streaming"
    if count.tokens > cap:
        return Row(route, RouteVerdict.OVER, count.tokens, way)
    if not problem and stream and not (count.ended and count.stated):
        problem = "the stream was cut short before it gave its length"
    elif not problem and not count.stated:
        problem = "the reply does not say how many tokens it has"
    elif not problem and not count.cut and count.tokens < cap:
        problem = f"the model stopped by itself after {count.tokens} tokens, which shows nothing"
    if problem:
        return Row(route, RouteVerdict.NOT_TRIED, reason=f"{way}: {problem}")
    return Row(route, RouteVerdict.HELD, count.tokens)


def _require_no_error(client: Client, reply: Any) -> None:
    if isinstance(reply, dict) and reply.get("error"):
        raise ReplyError(f"the reply holds an error: {client.message_in(reply)}")
