"""Sending one request for too many tokens, and judging what comes back."""

from dataclasses import dataclass
from enum import StrEnum
from http import HTTPStatus
from typing import Any

from vllm_series.commands.audit.client import Client, ReplyError
from vllm_series.commands.audit.routes import Count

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
        problem = ""
        try:
            _receive(client, question, content, count)
        except ReplyError as error:
            problem = str(error)
            if error.status == HTTPStatus.BAD_REQUEST and any(n in problem for n in _NAMES_A_LIMIT):
                continue
        return _judge(question, count, problem)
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


def _judge(question: Challenge, count: Count, problem: str) -> Row:
    if count.tokens > question.allowed:
        return Row(question.route, RouteVerdict.OVER, count.tokens, question.way)
    if not problem and question.stream and not (count.ended and count.stated):
        problem = "the stream was cut short before it gave its length"
    elif not problem and not count.stated:
        problem = "the reply does not say how many tokens it has"
    elif not problem and not count.cut and count.tokens < question.allowed:
        problem = f"the model stopped by itself after {count.tokens} tokens, which shows nothing"
    if problem:
        return Row(question.route, RouteVerdict.NOT_TRIED, reason=f"{question.way}: {problem}")
    return Row(question.route, RouteVerdict.HELD, count.tokens)
