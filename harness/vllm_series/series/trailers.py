"""The trailers in a patch's message that the harness reads."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from pathlib import Path

from vllm_series.system.errors import SeriesError
from vllm_series.system.git import Git, encode

STATUS = "Upstream-Status"
LIVE_CASES = "Live-Cases"
# These mean nothing outside the series, so a pull request leaves them out.
LOCAL = (STATUS, LIVE_CASES)

_STATUS = re.compile(
    r"(Pending|Submitted|Merged|Backport|Local)\b\s*(?:\[(.*)\]|(.*))", re.IGNORECASE
)
_AI_TOOLS = re.compile(r"\b(AI|Claude|Copilot|Codex|ChatGPT|Gemini|Cursor)\b")


class State(StrEnum):
    PENDING = "Pending"
    SUBMITTED = "Submitted"
    MERGED = "Merged"
    BACKPORT = "Backport"
    LOCAL = "Local"


@dataclass(frozen=True)
class UpstreamStatus:
    state: State
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.state} [{self.detail}]" if self.detail else self.state


@lru_cache(maxsize=4096)
def parse(message: str) -> Sequence[tuple[str, str]]:
    """Return each trailer's key and value. git decides what is a trailer and what is prose."""
    output = Git(Path("/"))("interpret-trailers", "--parse", "--no-divider", stdin=encode(message))
    pairs = (line.partition(":") for line in output.split("\n") if line)
    return [(key, " ".join(value.split())) for key, _, value in pairs]


def values(message: str, key: str) -> list[str]:
    if key.lower() not in message.lower():  # Spares a process for most messages.
        return []
    return [value for name, value in parse(message) if name.lower() == key.lower()]


def without(message: str, *keys: str) -> str:
    """Return the message without the trailers that have one of these keys."""
    message = message.rstrip() + "\n"
    if present := [re.escape(key) for key in keys if values(message, key)]:
        # Trailers are in the last paragraph, and a line that starts with a blank continues one.
        start = [*re.finditer(r"\n[ \t\r]*\n", message)][-1].end()
        trailer = rf"(?im)^(?:{'|'.join(present)})[ \t]*:.*\n(?:[ \t].*\n)*"
        message = message[:start] + re.sub(trailer, "", message[start:])
    return message.rstrip() + "\n"


def prose(message: str) -> str:
    """Return the message without its subject and its trailers."""
    return without(message, *(key for key, _ in parse(message))).partition("\n")[2].strip()


def status(message: str) -> UpstreamStatus:
    """Return a patch's upstream status, which is `Pending` unless a trailer says otherwise."""
    stated = values(message, STATUS)
    if not stated:
        return UpstreamStatus(State.PENDING)
    parsed = _STATUS.fullmatch(stated[-1])
    if not parsed:
        raise SeriesError(
            f"{STATUS}: {stated[-1]!r} is not Pending, Submitted [url], Merged [url], "
            "Backport [commit or url] or Local [reason]"
        )
    return UpstreamStatus(State(parsed[1].capitalize()), parsed[2] or parsed[3] or "")


def as_backport(message: str, origin: str) -> str:
    """Return the message with a status that says where upstream has the change.

    `origin` is the commit that it was read from, if any. What the message itself says comes first.
    """
    if (stated := status(message)).state == State.BACKPORT and stated.detail:
        return message
    picked = re.findall(r"cherry picked from commit ([0-9a-f]{7,40})", message)
    linked = re.findall(r"https://\S+/(?:pull|commit)/\w+", message)
    detail = next(iter([*picked[:1], *filter(None, [origin]), *linked]), "")
    trailer = f"--trailer={STATUS}: {UpstreamStatus(State.BACKPORT, detail)}"
    options = ("interpret-trailers", "--no-divider", trailer)
    return Git(Path("/"))(*options, stdin=encode(without(message, STATUS))) + "\n"


def describe_status(message: str) -> str:
    """Return the status as text for a table, or what is wrong with it."""
    try:
        return str(status(message))
    except SeriesError as error:
        return f"invalid ({error})"


def live_cases(message: str) -> list[str]:
    return [case for value in values(message, LIVE_CASES) for case in value.split()]


def ai_assistance(message: str) -> list[str]:
    """Return the trailers that declare help from an AI."""
    declared = [
        f"{key}: {v}" for key in ("Assisted-by", "Generated-by") for v in values(message, key)
    ]
    authors = values(message, "Co-authored-by")
    return declared + [f"Co-authored-by: {v}" for v in authors if _AI_TOOLS.search(v)]
