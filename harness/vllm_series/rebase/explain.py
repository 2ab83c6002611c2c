"""Working out how large a conflict is, what caused it, and what upstream did there."""

import difflib
from collections.abc import Iterator

from vllm_series.rebase import overlap
from vllm_series.rebase.causes import Cause, FileConflict
from vllm_series.rebase.merging import edits
from vllm_series.rebase.merging.files import Unmerged
from vllm_series.rebase.merging.python import Code, FunctionName
from vllm_series.series.checkout import base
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


def _function_change(old: Code, new: Code, name: FunctionName, key: FunctionName) -> Iterator[str]:
    if key in new.functions:
        before, after = old.part(old.functions[name]), new.part(new.functions[key])
        yield from _diff(_dotted(name), before, after)
    else:
        yield f"@@ {_dotted(name)} is gone, or has another name"


def _changes_outside(file: Unmerged, old: Code, new: Code) -> Iterator[str]:
    """Yield those of upstream's edits that are at a conflict, and in no function that is shown."""
    assert file.texts
    theirs = [edit for conflict in file.texts.conflicts for edit in conflict.place.theirs]
    lines = {line for e in theirs for line in (*e.lines, *file.texts.old.lines[e.start : e.end])}
    shown = {line for name in file.functions for line in old.functions.get(name, ())}
    for edit in edits.between(old.text, new.text):
        own = {line for line in (*edit.lines, *old.lines[edit.start : edit.end]) if line.strip()}
        if own and own <= lines and edit.start not in shown:
            yield from _diff(f"line {edit.start + 1}", old.text, edits.apply(old.lines, [edit]))


def _upstream_change(file: Unmerged, old_release: str) -> str:
    """Compare the two releases. The sides of a merge also differ by the patches left out."""
    old = file.moves.code(old_release, file.path)
    lines: list[str] = []
    for name in filter(old.functions.__contains__, file.functions):
        path, key = file.moved_functions.get(name, (file.home or file.path, name))
        lines += _function_change(old, file.moves.code(base.TAG, path), name, key)
    if file.texts and file.home:
        lines += _changes_outside(file, old, file.moves.code(base.TAG, file.home))
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"... and {len(lines) - _MOST_LINES} more lines"]
    return encode("\n".join(lines)).decode(errors="replace")


def of(file: Unmerged, old_release: str) -> FileConflict:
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
        _upstream_change(file, old_release),
    )
