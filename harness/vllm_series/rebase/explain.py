"""Working out how large a conflict is, what caused it, and what upstream did there."""

import difflib
from collections.abc import Iterator

from vllm_series.rebase import overlap
from vllm_series.rebase.causes import Cause, FileConflict
from vllm_series.rebase.merging import edits
from vllm_series.rebase.merging.files import Unmerged
from vllm_series.rebase.merging.python import Code, FunctionName
from vllm_series.rebase.merging.text import Conflict, ThreeWay
from vllm_series.system.git import encode

_MOST_LINES = 40


def _dotted(name: FunctionName) -> str:
    return ".".join(filter(None, name))


def _cause(file: Unmerged) -> Cause:
    if file.moved_functions or (file.home and not file.upstream):
        return Cause.MOVED
    if not file.upstream:
        return Cause.GONE if file.old else Cause.MOVED
    if not (texts := file.texts):
        return Cause.SAME_CODE
    causes = {conflict.cause for conflict in texts.conflicts} or {Cause.NEIGHBOURS}
    cause = min(causes, key=list(Cause).index)
    new, found = overlap.count(texts.old.text, texts.patched.text, texts.upstream.text)
    if cause in (Cause.SAME_CODE, Cause.NEIGHBOURS) and new and found / new >= overlap.MOST:
        return Cause.UPSTREAM_HAS_IT
    return cause


def _diff(title: str, before: str, after: str) -> Iterator[str]:
    lines = list(difflib.unified_diff(before.splitlines(), after.splitlines(), n=2, lineterm=""))
    for line in lines[2:]:
        yield f"@@ {title}" if line.startswith("@@") else line


def _function_change(file: Unmerged, name: FunctionName) -> Iterator[str]:
    assert file.old
    now = file.texts.upstream if file.texts else Code("")
    key = name
    if name in file.moved_functions:
        path, key = file.moved_functions[name]
        now = file.moves.code("HEAD", path)
    if key in now.functions:
        yield from _diff(
            _dotted(name), file.old.part(file.old.functions[name]), now.part(now.functions[key])
        )
    else:
        yield f"@@ {_dotted(name)} is gone, or has another name"


def _place_change(texts: ThreeWay, conflict: Conflict) -> Iterator[str]:
    after = edits.apply(texts.old.lines, conflict.place.theirs)[0]
    yield from _diff(f"line {conflict.place.theirs[0].start + 1}", texts.old.text, after)


def _upstream_change(file: Unmerged) -> str:
    lines = [line for name in file.functions for line in _function_change(file, name)]
    if texts := file.texts:
        found = texts.upstream.functions.keys() | file.moved_functions.keys()
        shown = {line for name in found & {*file.functions} for line in texts.old.functions[name]}
        outside = (c for c in texts.conflicts if not shown & {e.start for e in c.place.theirs})
        lines += [line for conflict in outside for line in _place_change(texts, conflict)]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"... and {len(lines) - _MOST_LINES} more lines"]
    return encode("\n".join(lines)).decode(errors="replace")


def of(file: Unmerged) -> FileConflict:
    if file.texts:
        places = [conflict.place.mine for conflict in file.texts.conflicts]
    else:
        old, patched = (side.text if side else "" for side in (file.old, file.patched))
        places = [[edit] for edit in edits.between(old, patched)] if file.is_plain else []
    homes = {file.home, *(path for path, _ in file.moved_functions.values())} - {file.path}
    return FileConflict(
        file.path,
        _cause(file),
        max(len(places), 1),
        sum(len(edit.lines) + len(edit.old_range) for place in places for edit in place),
        sorted(filter(None, homes)),
        list(map(_dotted, file.functions)),
        _upstream_change(file),
    )
