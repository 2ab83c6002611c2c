"""Making text safe to show or store: no passwords, and no codes that steer a terminal."""

import os
import re
from collections.abc import Callable
from urllib.parse import unquote

_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+@")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SECRET_VARIABLE = re.compile(r"HF_TOKEN|(OPENAI|VLLM)_API_KEY|UV_INDEX_\w+_PASSWORD")
# A shorter secret could be an ordinary word, and replacing that everywhere would garble the text.
_SHORTEST_SECRET = 6


def _secrets() -> set[str]:
    found = set()
    for name, value in os.environ.items():
        if _SECRET_VARIABLE.fullmatch(name):
            found.add(value.strip())
        elif name.startswith(("PIP_", "UV_")) or name.lower().endswith("_proxy"):
            # Up to the last @, since people leave / and @ in a password unescaped.
            for credentials in re.findall(r"://(\S+)@", value):
                password = credentials.partition(":")[2] or credentials
                found |= {password, unquote(password)}
    return {secret for secret in found if len(secret) >= _SHORTEST_SECRET}


def redactor() -> Callable[[str], str]:
    """Return a function like `secrets`, for many texts. It reads the environment only once."""
    known = sorted(_secrets(), key=len, reverse=True)

    def redacted(text: str) -> str:
        for secret in known:
            text = text.replace(secret, "****")
        return _CREDENTIALS.sub("****@", text)

    return redacted


def secrets(text: str) -> str:
    """Replace the credentials in any URL, and the secrets in our environment, with `****`."""
    return redactor()(text)


def controls(text: str) -> str:
    r"""Spell out control characters, as in `\x1b`. Tabs and newlines stay."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def for_terminal(text: str) -> str:
    return controls(secrets(text))
