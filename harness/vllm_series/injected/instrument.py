"""A script for vLLM's environment. It reads engine/coverage.py's job from standard input.

It writes each file's bytecode where Python looks for it, with one more statement before each
chosen one. That statement sets a byte in a file that all of a step's processes share. The source
stays as it is, and a process that is killed loses nothing.
"""

from __future__ import annotations

import ast
import importlib.util
import json
import marshal
import struct
import sys
from pathlib import Path

_HITS = "__series_hits__"
_OPEN_HITS = """
def __series_open__():
    import mmap, os
    try:
        with open(os.path.join(os.environ[{variable!r}], {name!r}), "r+b") as stream:
            return mmap.mmap(stream.fileno(), {size})
    except (KeyError, OSError, ValueError):
        return bytearray({size})
{hits} = __series_open__()
del __series_open__
"""


def _statements_at(text: str, line: int) -> list[ast.stmt]:
    module = ast.parse(text)
    for node in ast.walk(module):
        vars(node).update(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
    return module.body


def _mark(module: ast.Module, lines: set[int]) -> None:
    for node in list(ast.walk(module)):
        for field in ("body", "orelse", "finalbody"):
            if isinstance(block := getattr(node, field, None), list):
                marked = []
                for statement in block:
                    if statement.lineno in lines and not _must_lead(statement):
                        line = statement.lineno
                        marked += _statements_at(f"{_HITS}[{line}] = 1", line)
                    marked.append(statement)
                block[:] = marked


def _must_lead(node: ast.stmt) -> bool:
    """A docstring, or an import from `__future__`, works only with nothing before it."""
    if isinstance(node, ast.ImportFrom):
        return node.module == "__future__"
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _write_bytecode(path: Path, lines: list[int], variable: str, name: str) -> None:
    module = ast.parse(path.read_bytes())
    if lines:
        _mark(module, set(lines))
        start = next(index for index, node in enumerate(module.body) if not _must_lead(node))
        opening = _OPEN_HITS.format(variable=variable, name=name, size=max(lines) + 1, hits=_HITS)
        module.body[start:start] = _statements_at(opening, 1)
    code = compile(module, str(path), "exec", dont_inherit=True)
    source = path.stat()
    header = importlib.util.MAGIC_NUMBER + struct.pack(
        "<3I", 0, int(source.st_mtime), source.st_size
    )
    target = Path(importlib.util.cache_from_source(str(path)))
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(header + marshal.dumps(code))


def main() -> None:
    job = json.loads(sys.stdin.buffer.read())
    for file in job["files"]:
        _write_bytecode(Path(file["path"]), file["lines"], job["variable"], file["name"])


if __name__ == "__main__":
    main()
