"""The prompts on which two servers' outputs are compared: the built-in ones, or the user's file."""

import io
import itertools
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vllm_series.system import files
from vllm_series.system.errors import SeriesError

MAX_PROMPTS = 10_000
MAX_FILE_BYTES = 64 * files.MIB

_FORMS = (
    'Give one prompt on each line: as text, or as JSON such as {"prompt": "Once"} or '
    '{"messages": [{"role": "user", "content": "Hi"}]}.'
)


@dataclass(frozen=True)
class Prompt:
    # Where it is from, as in "prompts.txt, line 3".
    source: str
    # Text to complete, or the messages of a chat.
    content: str | list[dict[str, Any]]
    tokens: int = 32
    # Whether it is left out if the release refuses it, as a chat is by a model with no template.
    optional: bool = False

    @property
    def names_media(self) -> bool:
        """Whether a message has the server fetch a picture or the like from somewhere."""
        return not isinstance(self.content, str) and bool(re.search(r'"url": "\w+://', self.text))

    @property
    def text(self) -> str:
        content = self.content
        return content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)


_BUILT_IN: list[str | list[dict[str, Any]]] = [
    "The lighthouse keeper opened the door and",
    "def merge(left, right):\n    result = []\n    while",
    "Rain, rain, and more rain. It rained on Monday, it rained on Tuesday, and on Wednesday it",
    "Été 1998. À Zürich, 東京 paraissait",
    "17 + 25 = 42\n33 + 48 =",
    [{"role": "user", "content": "Suggest a name for a small bakery."}],
]


def built_in() -> list[Prompt]:
    return [
        Prompt(f"built-in prompt {number}", content, 12, optional=not isinstance(content, str))
        for number, content in enumerate(_BUILT_IN, start=1)
    ]


def for_sampler() -> list[Prompt]:
    """Return short prompts that many different tokens can follow."""
    starts = (
        *("She", "In the", "We saw", "My old", "The best", "They", "Why is", "A small"),
        *("It was", "You can", "After a", "Many", "He took", "Our new", "If you", "This"),
        *("How do", "Some of", "I like", "When the"),
    )
    return [
        Prompt(f"sampler prompt {number}", start, 4, optional=True)
        for number, start in enumerate(starts, start=1)
    ]


def _from_json(line: str) -> str | list[dict[str, Any]]:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not JSON ({error})") from None
    present = [key for key in ("prompt", "messages") if isinstance(row, dict) and row.get(key)]
    if len(present) != 1:
        raise ValueError('it needs either a "prompt" or "messages", and that must not be empty')
    content = row[present[0]]
    if present == ["prompt"]:
        if not (isinstance(content, str) and content.strip()):
            raise ValueError('"prompt" must be text')
        return content
    if not isinstance(content, list) or not all(
        isinstance(message, dict) and isinstance(message.get("role"), str) for message in content
    ):
        raise ValueError('"messages" must be a list of objects that each have a "role"')
    return content


def _is_json_lines(path: Path, lines: list[str]) -> bool:
    """The name decides if it can. Else a file is JSON if a line is shaped like one of ours."""
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return True
    starts = [line.lstrip().startswith("{") for line in lines]
    keyed = (
        s and ('"prompt"' in x or '"messages"' in x) for s, x in zip(starts, lines, strict=True)
    )
    return all(starts) or any(keyed)


def load(path: Path) -> list[Prompt]:
    """Read one prompt from each line. Blank lines, and blanks around a line, are ignored."""
    if not path.is_file():
        raise SeriesError(f"{path} is not a file", _FORMS)
    numbered = enumerate(io.StringIO(files.read_text(path, MAX_FILE_BYTES)), start=1)
    # Files that were joined with `cat` have a byte order mark in the middle.
    filled = ((n, text) for n, line in numbered if (text := line.replace("\ufeff", "").strip()))
    lines = dict(itertools.islice(filled, MAX_PROMPTS + 1))
    if not 1 <= len(lines) <= MAX_PROMPTS:
        size = f"more than the limit of {MAX_PROMPTS:,} prompts" if lines else "no prompt"
        raise SeriesError(f"{path} holds {size}", _FORMS)
    as_json = _is_json_lines(path, list(lines.values()))
    found = []
    for number, line in lines.items():
        try:
            if "\0" in line:
                raise ValueError("it is not text; save the file as UTF-8")
            prompt = Prompt(f"{path.name}, line {number}", _from_json(line) if as_json else line)
            prompt.text.encode()  # JSON can spell half of a surrogate pair, which no server takes.
        except ValueError as error:
            raise SeriesError(f"{path}, line {number}: {error}", _FORMS) from None
        found.append(prompt)
    return found
