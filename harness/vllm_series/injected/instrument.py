"""A script for vLLM's environment. It reads engine/coverage.py's job from standard input.

It writes each file's bytecode where Python looks for it, with one more statement before each
chosen one, and at the start of each chosen function.
That statement sets a byte in a file that all of a step's processes share. The source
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
from typing import Any

_HITS = "__series_hits__"
_OPEN_HITS = """
def __series_open__():
    import mmap, os
    try:
        with open(os.path.join(os.environ[{variable!r}], "hits"), "r+b") as stream:
            return mmap.mmap(stream.fileno(), {size})
    except (KeyError, OSError, ValueError):
        return bytearray({size})
{hits} = __series_open__()
del __series_open__
"""
# torch.compile cannot trace a write to that file. It can trace this function, and finds it true.
_IS_COMPILING = """
def __series_is_compiling__(modules=__import__("sys").modules):
    return "torch._dynamo" in modules and modules["torch"].compiler.is_compiling()
"""


def _statements_at(text: str, line: int) -> list[ast.stmt]:
    module = ast.parse(text)
    for node in ast.walk(module):
        vars(node).update(lineno=line, end_lineno=line, col_offset=0, end_col_offset=0)
    return module.body


def _after_docstring(block: list[ast.stmt]) -> int:
    return next((index for index, node in enumerate(block) if not _must_lead(node)), len(block))


def _mark(
    module: ast.Module, statements: dict[str, int], functions: dict[str, int], hit: str
) -> None:
    """Both tables give a byte's place by a line's number. Line 0 is the module itself."""
    for node in list(ast.walk(module)):
        for field in ("body", "orelse", "finalbody"):
            if isinstance(block := getattr(node, field, None), list):
                marked = []
                for statement in block:
                    line = statement.lineno
                    if str(line) in statements and not _must_lead(statement):
                        marked += _statements_at(hit.format(statements[str(line)]), line)
                    marked.append(statement)
                block[:] = marked
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Module)):
            line = getattr(node, "lineno", 0)
            if str(line) in functions:
                start = _after_docstring(node.body)
                node.body[start:start] = _statements_at(hit.format(functions[str(line)]), line or 1)


def _must_lead(node: ast.stmt) -> bool:
    """A docstring, or an import from `__future__`, works only with nothing before it."""
    if isinstance(node, ast.ImportFrom):
        return node.module == "__future__"
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _write_bytecode(file: dict[str, Any], opening: str, hit: str) -> None:
    path = Path(file["path"])
    module = ast.parse(path.read_bytes())
    if file["statements"] or file["functions"]:
        _mark(module, file["statements"], file["functions"], hit)
        start = _after_docstring(module.body)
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
    opening = _OPEN_HITS.format(variable=job["variable"], size=job["size"], hits=_HITS)
    hit = f"{_HITS}[{{}}] = 1"
    if job["may_compile"]:
        opening += _IS_COMPILING
        hit = f"if not __series_is_compiling__(): {hit}"
    for path in job["stale"]:
        Path(importlib.util.cache_from_source(path)).unlink(missing_ok=True)
    for file in job["files"]:
        _write_bytecode(file, opening, hit)


if __name__ == "__main__":
    main()
