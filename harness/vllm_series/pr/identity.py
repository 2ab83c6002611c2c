"""The user's git identity: the one thing that the harness takes from their configuration."""

import re
from dataclasses import dataclass
from pathlib import Path

from vllm_series.system import git
from vllm_series.system.git import decode

HINT = "Set user.name and user.email with `git config --global`."


@dataclass(frozen=True)
class Identity:
    name: str
    email: str

    def __str__(self) -> str:
        return f"{self.name} <{self.email}>"


def find(folder: Path) -> Identity | None:
    """Return who would author a commit in `folder`. It is never guessed from the host name."""
    answer = git.as_user(folder, "-c", "user.useConfigOnly=true", "var", "GIT_AUTHOR_IDENT")
    found = re.match(r"(.+) <(.+)> ", decode(answer.stdout))
    return Identity(found[1], found[2]) if found else None
