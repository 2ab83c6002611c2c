"""The user's git identity: the one thing that the harness takes from their configuration."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from vllm_series.system import process
from vllm_series.system.git import decode

HINT = "Set user.name and user.email with `git config --global`."


@dataclass(frozen=True)
class Identity:
    name: str
    email: str

    def __str__(self) -> str:
        return f"{self.name} <{self.email}>"


def find(folder: Path) -> Identity | None:
    """Who would author a commit in `folder`. Never a guess from the host name."""
    elsewhere = ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR")
    env = {name: value for name, value in os.environ.items() if name not in elsewhere}
    command = ["git", "-c", "user.useConfigOnly=true", "var", "GIT_AUTHOR_IDENT"]
    answer = process.run(command, cwd=folder, env=env, check=False)
    found = re.match(r"(.+) <(.+)> ", decode(answer.stdout))
    return Identity(found[1], found[2]) if found else None
