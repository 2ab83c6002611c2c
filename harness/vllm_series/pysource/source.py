"""Reading Python source without running it."""

import ast
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import PurePosixPath

from vllm_series.series import unified
from vllm_series.system.git import Git

Function = ast.FunctionDef | ast.AsyncFunctionDef
PACKAGE = "vllm"

# A table for `bytes.translate`, which turns all but letters, digits and _ into spaces.
_ONLY_WORDS = re.sub(rb"\W", b" ", bytes(range(256)))


# Python 3.11's parser counts its depth in one variable for all threads, and raises a SystemError
# if a second thread parses while the first is interrupted. The filters for warnings are shared too.
_parsing = threading.Lock()


def parse_strictly(source: bytes) -> ast.Module:
    """Do as `ast.parse` does, but safely from any thread and with no warnings."""
    with _parsing, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(source)


def parse_once(source: bytes | None) -> ast.Module:
    """A file that is absent, or that does not compile, counts as an empty one."""
    with suppress(SyntaxError, ValueError, RecursionError):
        return parse_strictly(source or b"")
    return ast.Module([], [])


@lru_cache(maxsize=64)  # Most files are the same before a change and after it.
def parse(source: bytes | None) -> ast.Module:
    """Do as `parse_once` does. Callers share the result, so they must not change it."""
    return parse_once(source)


def in_package(path: str) -> bool:
    return path.startswith(f"{PACKAGE}/") and path.endswith(".py")


def module_name(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def stem(path: str) -> str:
    """Return the last part of a file's module name."""
    file = PurePosixPath(path)
    return file.parent.name if file.stem == "__init__" else file.stem


def words(name: str) -> list[str]:
    """Split `SamplingParams` or `sampling_params` into its words, in lower case."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z0-9]+", name)]


def functions(node: ast.Module | ast.ClassDef, owner: str = "") -> Iterator[tuple[str, Function]]:
    """Yield each function and method with the name of its class, which is "" for none."""
    pending: list[ast.AST] = list(node.body)
    while pending:
        child = pending.pop()
        if isinstance(child, Function):
            yield owner, child
        elif isinstance(child, ast.ClassDef):
            yield from functions(child, child.name)
        elif not isinstance(child, ast.expr):
            pending += ast.iter_child_nodes(child)


def changed_lines(repo: Git, old: str, new: str, path: str) -> tuple[set[int], set[int]]:
    """Return the numbers of the lines that a change takes out of a file, and of those it adds."""
    options = ("-U0", "--text", "--no-ext-diff", "--no-renames")
    diff = repo.with_env(GIT_LITERAL_PATHSPECS="1").run("diff", *options, old, new, "--", path)
    spans = unified.spans(diff.stdout)
    return {n + 1 for old, _ in spans for n in old}, {n + 1 for _, new in spans for n in new}


def starting_a_word(name: str) -> bytes:
    """Return a pattern for `name` at the start of a word.

    It begins with plain text, which is many times quicker to search for than a word boundary.
    """
    word = re.escape(name.encode(errors="replace"))
    return word + rb"(?<!\w" + word + b")"


def names(text: bytes) -> set[str]:
    """Return every word of a text that could be a name."""
    return set(map(bytes.decode, set(text.translate(_ONLY_WORDS).split())))
