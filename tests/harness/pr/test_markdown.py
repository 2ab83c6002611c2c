"""A commit message in PR.md stays text, as a CommonMark parser reads it."""

import random
import re

import pytest
from markdown_it import MarkdownIt

from vllm_series.pr import markdown

PIECES = (
    "`",
    "``",
    "\\`",
    "\\",
    "<img src=x>",
    "&lt;",
    "~~~~",
    "```",
    "# ",
    "[a](b)",
    "*",
    "_",
    "-",
)
HARMLESS = {"paragraph", "inline", "text", "softbreak", "hardbreak", "code_inline", "fence"}
HARMLESS |= {"bullet_list", "ordered_list", "list_item"}


def tokens(message):
    """Parse the message with a line after it, which an unclosed block would swallow."""
    *found, _, last, _ = MarkdownIt().parse(markdown.paragraphs(message) + "\n\nResults")
    assert last.content == "Results" and last.level == 1
    return [part for token in found for part in token.children or [token]]


def shown(message):
    return "".join(token.content for token in tokens(message))


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Use ``<img>`` here.", "Use <img> here."),
        ("Use \\`<img>\\` here.", "Use \\<img>\\ here."),
        ("Title\n~~~~", "Title ~~~~"),
        ("Run:\n\n    if a < b:\n        go(**c)", "Run:    if a < b:\n        go(**c)\n"),
        ("__init__ and max_tokens & &amp;", "__init__ and max_tokens & &amp;"),
    ],
)
def test_the_reader_sees_what_was_written(message, expected):
    assert shown(message) == expected


@pytest.mark.slow
def test_no_message_makes_markup_or_loses_a_word():
    rng = random.Random(26)
    for _ in range(3000):
        pieces = rng.choices((*PIECES, "word", " ", "\n", "\n\n", "\n    ", "- ", "> ", "="), k=9)
        message = "".join(pieces)
        kinds = {re.sub("_open|_close", "", token.type) for token in tokens(message)}
        assert kinds <= HARMLESS, message
        assert all(shown(message).count(w) == message.count(w) for w in ("word", "&lt;")), message
