"""How much of a patch the new release has already."""

from collections.abc import Sequence

from vllm_series.rebase.merging import edits
from vllm_series.rebase.merging.edits import Replacement
from vllm_series.rebase.merging.python import Code, FunctionName
from vllm_series.series.checkout import base
from vllm_series.system.git import Commit, Git, decode

# From this share on, upstream has probably made the same change in other words.
MOST = 0.8


def count(old: str, patched: str, upstream: str) -> tuple[int, int]:
    """Return how many new lines a patch gives a file, and how many of those upstream's file has."""
    before, after, release = (
        {" ".join(line.split()) for line in text.splitlines()} for text in (old, patched, upstream)
    )
    lines = after - before - {""}
    return len(lines), len(lines & release)


def upstream_share(repo: Git, commit: Commit) -> float:
    """Return the share of the patch's new lines that are in the same file of the new release."""
    revisions = (commit.parents[0], commit.id, base.TAG)
    counts = [
        count(*(decode(repo.read(revision, path) or b"") for revision in revisions))
        for path in repo.changed(commit.parents[0], commit.id)
    ]
    new = sum(lines for lines, _ in counts)
    return round(sum(found for _, found in counts) / new, 2) if new else 0


def _count(run: Sequence[str], lines: Sequence[str]) -> int:
    return sum(lines[at : at + len(run)] == run for at in range(len(lines)))


def _bare(lines: Sequence[str]) -> list[str]:
    return [line.rstrip() for line in lines if line.strip()]


def _scope(code: Code, name: FunctionName | None) -> list[str]:
    """Return the lines of a function, or of the whole file."""
    span = code.functions.get(name, range(0)) if name else range(len(code.lines))
    return _bare(code.lines[span.start : span.stop])


def _has_edit(old: Code, patched: Code, upstream: Code, edit: Replacement) -> bool:
    """Whether upstream's file has the edit's lines in the same function and place."""
    within = (n for n, span in patched.functions.items() if edit.new_start in span)
    name = next(within, None)
    before, after, theirs = (_scope(code, name) for code in (old, patched, upstream))
    if (removed := _bare(old.lines[edit.start : edit.end])) and (
        _count(removed, theirs) > _count(removed, after)
    ):
        return False
    added = _bare(edit.lines)
    above = _bare(patched.lines[: edit.new_start])[-1:]
    below = _bare(patched.lines[edit.new_range.stop :])[:1]
    if not added:
        return bool(theirs)
    runs = ([*above, *added], [*added, *below], *([added] if added == after else ()))
    return any(_count(run, theirs) > _count(run, before) for run in runs)


def has_change(repo: Git, commit: Commit, paths: Sequence[str]) -> bool:
    """Whether the new release has each of the patch's edits to these files, line for line."""
    for path in paths:
        texts = [repo.read(revision, path) for revision in (commit.parents[0], commit.id, base.TAG)]
        if None in texts[1:] or texts[0] == texts[1] or any(b"\0" in (t or b"") for t in texts):
            return False
        old, patched, upstream = (Code(decode(text or b"")) for text in texts)
        made = edits.between(old.text, patched.text)
        if not all(_has_edit(old, patched, upstream, edit) for edit in made):
            return False
    return True
