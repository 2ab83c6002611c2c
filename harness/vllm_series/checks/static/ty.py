"""Running ty, a type checker, for the few of its rules that say that something is missing."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path

import tomlkit
from ty import find_ty_bin

from vllm_series.system import files, process
from vllm_series.system.errors import UsageError
from vllm_series.system.git import decode

# vLLM's requests and settings are built on these. A class with an unknown base may have any
# attribute, so ty gets the harness's own copies. It sees no other library.
_LIBRARIES = ("msgspec", "pydantic", "pydantic_core")
_FOUND_SOMETHING = 1
# Found once, at import: in Python 3.11 the search can fail if two threads make it at the same time.
_PROGRAM = find_ty_bin()


class Rule(StrEnum):
    """Each is ty's own name for it."""

    SYNTAX = "invalid-syntax"
    NAME = "unresolved-reference"
    MODULE = "import-not-found"
    IMPORTED_NAME = "missing-module-member"
    ATTRIBUTE = "missing-attribute"
    ATTRIBUTE_OF_SOME = "missing-union-attribute"
    UNKNOWN_ARGUMENT = "unknown-argument"
    MISSING_ARGUMENT = "missing-argument"
    EXTRA_ARGUMENT = "too-many-positional-arguments"
    REPEATED_ARGUMENT = "parameter-already-assigned"


@dataclass(frozen=True)
class Diagnostic:
    rule: Rule
    path: str
    # The line and column at which it starts and ends, each counted from 1.
    start: tuple[int, int]
    end: tuple[int, int]
    message: str

    @property
    def quoted(self) -> set[str]:
        """The names in the code that the message quotes, such as the type of an object."""
        return set(re.findall(r"\w+", " ".join(self.message.split("`")[1::2])))


def _prepare(folder: Path, python: str) -> list[str | Path]:
    """Write settings and an environment, so that nothing of the tree's or the user's applies."""
    packages = folder / "lib" / f"python{python}" / "site-packages"
    packages.mkdir(parents=True)
    for name in _LIBRARIES:
        spec = find_spec(name)
        assert spec and spec.origin
        (packages / name).symlink_to(Path(spec.origin).parent)
    settings = {
        "environment": {"python-version": python, "python-platform": "linux", "root": ["."]},
        "analysis": {"respect-type-ignore-comments": False},
        "src": {"respect-ignore-files": False},
        "rules": {"all": "ignore"} | {str(rule): "error" for rule in Rule if rule != Rule.SYNTAX},
    }
    files.write(folder / "ty.toml", tomlkit.dumps(settings))
    return ["--config-file", folder / "ty.toml", "--python", folder]


def check(tree: Path, paths: Sequence[str], python: str) -> list[Diagnostic]:
    """Return what ty finds in these files of `tree`, as code for that version of Python."""
    if not paths:
        return []
    with files.temporary() as folder:
        options = [*_prepare(folder, python), "--output-format=gitlab"]
        command = [_PROGRAM, "check", *options, "--", *paths]
        done = process.run(command, cwd=tree, env={}, check=False)
    if done.returncode not in (0, _FOUND_SOMETHING):
        raise process.CommandError(command[:2], done.returncode, decode(done.stdout + done.stderr))
    if b"unknown-rule" in done.stdout + done.stderr:  # It would go on, and find nothing.
        said = process.tail(decode(done.stderr or done.stdout))
        raise UsageError(
            f"this version of ty does not know a rule that we need:\n{said}",
            "Install the version of ty in scripts/requirements.lock.",
        )
    found = []
    for entry in json.loads(done.stdout or "[]"):
        if (rule := entry["check_name"]) in set(Rule):
            place = entry["location"]
            start, end = (place["positions"][key] for key in ("begin", "end"))
            span = (start["line"], start["column"]), (end["line"], end["column"])
            message = entry["description"].removeprefix(f"{rule}: ")
            found.append(Diagnostic(Rule(rule), place["path"], *span, message))
    return found
