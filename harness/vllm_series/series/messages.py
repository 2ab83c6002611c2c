"""Commit messages in the form in which a patch file can hold them."""

import re

from vllm_series.series import trailers
from vllm_series.system.errors import SeriesError

# git takes these lines for the end of the message, or for a header at the start of its body.
_ENDS_MESSAGE = re.compile(r"^(?=---(?:\s|$)|diff -|Index: |From [0-9a-f]{40} )", re.MULTILINE)
_HEADER_IN_BODY = re.compile(r"(?=(?:From|Subject|Date):|>From |\[PATCH\] )", re.IGNORECASE)


def tidy(message: str) -> str:
    """Change white space only, as `git am` does. GitHub writes CRLF, and no final newline."""
    lines = "\n".join(line.rstrip(" \t\r") for line in message.split("\n"))
    return re.sub(r"\n{3,}", "\n\n", lines).strip("\n") + "\n"


def storable(message: str) -> str:
    """Return someone else's message with the least change that lets `export` accept it."""
    subject, _, body = tidy(message).partition("\n\n")
    subject = " ".join(line.strip() for line in subject.splitlines()) or "Change"
    body = _ENDS_MESSAGE.sub("  ", body)
    indent = "  " if _HEADER_IN_BODY.match(body) else ""
    message = tidy(f"{subject}\n\n{indent}{body}")
    try:
        trailers.status(message)
    except SeriesError:  # Another project's values, such as Inappropriate.
        message = re.sub(rf"(?im)^(?={trailers.STATUS}\s*:)", "Original-", message)
    return message
