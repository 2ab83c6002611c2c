"""The trailers in a patch's message that the harness reads."""

import re
from dataclasses import dataclass

from vllm_series.system.errors import SeriesError

STATUS = "Upstream-Status"
LIVE_CASES = "Live-Cases"
# These mean nothing outside the series, so a pull request leaves them out.
LOCAL = (STATUS, LIVE_CASES)

_STATUS = re.compile(r"(Pending|Submitted|Merged|Local)\b\s*(?:\[(.*)\]|(.*))", re.IGNORECASE)
_AI_TOOLS = re.compile(r"\b(AI|Claude|Copilot|Codex|ChatGPT|Gemini|Cursor)\b")


@dataclass(frozen=True)
class Status:
    state: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.state} [{self.detail}]" if self.detail else self.state


def _line(key: str) -> re.Pattern[str]:
    return re.compile(rf"^{key}:[ \t]*(.*(?:\n[ \t]+\S.*)*)\n?", re.IGNORECASE | re.MULTILINE)


def values(message: str, key: str) -> list[str]:
    body = message.partition("\n")[2]
    return [" ".join(value.split()) for value in _line(key).findall(body)]


def without(message: str, *keys: str) -> str:
    subject, _, body = message.partition("\n")
    for key in keys:
        body = _line(key).sub("", body)
    return f"{subject}\n{body}".rstrip() + "\n"


def status(message: str) -> Status:
    """A patch is `Pending` unless it says otherwise."""
    stated = values(message, STATUS)
    if not stated:
        return Status("Pending")
    parsed = _STATUS.fullmatch(stated[-1])
    if not parsed:
        raise SeriesError(
            f"{STATUS}: {stated[-1]!r} is not Pending, Submitted [url], Merged [url] "
            "or Local [reason]"
        )
    return Status(parsed[1].capitalize(), parsed[2] or parsed[3] or "")


def describe_status(message: str) -> str:
    """Return the status as text for a table, or what is wrong with it."""
    try:
        return str(status(message))
    except SeriesError as error:
        return f"invalid ({error})"


def live_cases(message: str) -> list[str]:
    return [case for value in values(message, LIVE_CASES) for case in value.split()]


def ai_assistance(message: str) -> list[str]:
    """The trailers that declare help from an AI."""
    declared = [
        f"{key}: {v}" for key in ("Assisted-by", "Generated-by") for v in values(message, key)
    ]
    authors = values(message, "Co-authored-by")
    return declared + [f"Co-authored-by: {v}" for v in authors if _AI_TOOLS.search(v)]
