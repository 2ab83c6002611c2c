"""Sending one request for too many tokens, and judging what comes back."""

from dataclasses import dataclass
from enum import StrEnum
from http import HTTPStatus
from typing import Any

from vllm_series.audit.client import Client, ReplyError
from vllm_series.audit.routes import ROUTES, Count

# How many tokens past the cap are asked for.
EXCESS = 8
# Were the reason a server's limit, a refusal would name it in one of these ways.
_NAMES_A_LIMIT = ("max_output_tokens limit", "max_request_tokens limit", "max_request_tokens=")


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
    # Whether it could not be tried because it erred or timed out.
    error: bool = False


@dataclass(frozen=True)
class Challenge:
    route: str
    # How it is asked, in words.
    way: str
    # httpx's arguments.
    content: dict[str, Any]
    # The most tokens that the reply may have, and the most that are asked for or waited for.
    allowed: int
    wanted: int
    stream: bool = False
    # What to ask if this is rejected: a server that rejects it may still allow a little less.
    narrower: dict[str, Any] | None = None


def ask(client: Client, question: Challenge) -> Row:
    for content in filter(None, (question.content, question.narrower)):
        count = Count()
        failure = None
        try:
            _receive(client, question, content, count)
        except ReplyError as error:
            names_a_limit = any(name in str(error) for name in _NAMES_A_LIMIT)
            if error.status == HTTPStatus.BAD_REQUEST and names_a_limit:
                continue
            failure = error
        return _judge(question, count, failure)
    return Row(question.route, RouteVerdict.HELD, 0, "it rejects a request for more")


def _receive(client: Client, question: Challenge, content: dict[str, Any], count: Count) -> None:
    route = question.route
    for reply in (
        client.events(route, **content)
        if question.stream
        else [client.json("POST", route, **content)]
    ):
        if isinstance(reply, dict) and reply.get("error"):
            raise ReplyError(f"the reply holds an error: {client.message_in(reply)}")
        count.add(reply)
        if count.seen > question.wanted:
            return  # It may never end.


def _judge(question: Challenge, count: Count, failure: ReplyError | None) -> Row:
    def not_tried(why: str, *, error: bool = False) -> Row:
        return Row(question.route, RouteVerdict.NOT_TRIED, None, f"{question.way}: {why}", error)

    if count.tokens > question.allowed:
        return Row(question.route, RouteVerdict.OVER, count.tokens, question.way)
    if failure:
        return not_tried(str(failure), error=not failure.is_refusal)
    if question.stream and not (count.ended and count.stated):
        return not_tried(
            "the stream was cut short before it gave its length", error=not count.ended
        )
    if not count.stated and question.route in ROUTES and ROUTES[question.route].only_streams_count:
        return Row(
            question.route, RouteVerdict.HELD
        )  # Its text was not too long. A stream decides.
    if not count.stated:
        return not_tried("the reply does not say how many tokens it has")
    if not count.cut and count.tokens < question.allowed:
        return not_tried(
            f"the model stopped by itself after {count.tokens} tokens, which shows nothing"
        )
    return Row(question.route, RouteVerdict.HELD, count.tokens)
