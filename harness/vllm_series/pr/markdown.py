"""Putting a user's text into Markdown, so that a CommonMark parser shows just that text."""

import re

# It opens and closes with runs of backticks of the same length. Nothing within it is markup.
_CODE_SPAN = re.compile(r"((?<!`)(`+)(?!`).+?(?<!`)\2(?!`))")
# An underscore within a word is no markup, and nor is an ampersand that begins no entity.
_MARKUP = re.compile(r"[\\`*~\[|]|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)")
_ITEM = r"\s*(?:(?:[-*+]|\d{1,9}[.)]) +)*"


def _inline(text: str) -> str:
    parts = _CODE_SPAN.split(text)
    del parts[2::3]
    parts[::2] = [_MARKUP.sub(r"\\\g<0>", part).replace("<", "&lt;") for part in parts[::2]]
    return "".join(parts)


def _line(text: str) -> str:
    if re.fullmatch(r"[-=*+\s]+", text):  # It would be a rule, or make a heading of the line above.
        return re.sub(r"[-=*+]", r"\\\g<0>", text.strip())
    bullets, rest = re.findall(f"({_ITEM})(.*)", text, re.DOTALL)[0]
    # Indented any further, it would be code, in which our escapes would show.
    bullets = re.sub(r"\s+", lambda blanks: blanks[0].expandtabs()[:3], bullets)
    return bullets + re.sub(r"^(?=[#>]|[-=+\s]+$)", r"\\", _inline(rest))


def plain(text: str) -> str:
    """Escape text. Its code spans and its lists stay what they are."""
    return "\n".join(map(_line, text.split("\n")))


def fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", text))])
    return f"{fence}text\n{text.rstrip()}\n{fence}"


def _paragraph(text: str) -> str:
    if re.search(r"(?m)^( {4}|\t)", text) and not re.search(r"(?m)^\s*([-*]|\d+\.) ", text):
        return fenced(text)
    has_layout = re.search(r"(?m)^\s|^[-*\d]", text)
    return plain(text if has_layout else " ".join(text.split()))


def paragraphs(prose: str) -> str:
    """Return a commit message's paragraphs unwrapped, with indented ones as code."""
    return "\n\n".join(map(_paragraph, filter(str.strip, prose.split("\n\n"))))
