"""Printing what `rebase` returns: each verdict, why a patch conflicts, and each merge."""

import re
import textwrap
from collections.abc import Iterator

import msgspec

from vllm_series.rebase import overlap
from vllm_series.rebase.causes import Cause, FileConflict
from vllm_series.rebase.command import Rebased
from vllm_series.rebase.verdict import NOT_CHECKED, Outcome, PatchVerdict
from vllm_series.system import console, hints
from vllm_series.system.errors import SeriesError

_WHY = {
    Cause.GONE: "the file is gone",
    Cause.SAME_CODE: "upstream changed the same code",
    Cause.MOVED: "the code has moved",
    Cause.SPLIT: "it is new, and the files of its folder have gone",
    Cause.NEIGHBOURS: "upstream changed only neighbouring lines",
    Cause.REFORMATTED: "upstream only reformatted those lines",
    Cause.IMPORTS: "both sides changed the imports",
    Cause.UPSTREAM_HAS_IT: "upstream has most of this change already",
    Cause.RESOLVED_BEFORE: "your earlier resolution was used",
}


def rebased(found: Rebased, *, as_json: bool = False) -> None:
    numbered = list(enumerate(found.verdicts, start=1))
    if as_json:
        patches = [
            {"number": n, "subject": v.subject, "verdict": v.outcome, "files": v.files}
            | {"needs": v.needs, "status": v.status, "flaws": v.flaws}
            | {"conflicts": msgspec.to_builtins(v.conflicts), "review": v.review, "notes": v.notes}
            | ({} if v.upstream_share is None else {"upstream_share": v.upstream_share})
            for n, v in numbered
        ]
        console.json_object({"format": 1, "to": found.version, "patches": patches})
    else:
        _verdicts(found)
    if found.stopped:
        raise found.stopped
    if found.folder:
        tell = console.say if as_json else console.out
        tell(f"\nMade {found.folder} with {console.count(found.patches, 'patch')}.")
        tell(f"Next, run {hints.of_new_pin('check', found.folder)}.")
        if found.changes_hint:
            tell(f"{found.changes_hint} shows what upstream changed near each patch.")
    elif bad := [str(n) for n, v in numbered if not v.outcome.is_carried]:
        count = console.count(len(bad), "patch")
        numbers = console.some(bad, 20)
        raise SeriesError(f"{count} will not carry over to {found.version}: {numbers}")


def _verdicts(found: Rebased) -> None:
    header = ["#", "Patch", f"On {found.version}", "Upstream status", "By behaviour"]
    rows = [
        (str(n), v.subject, re.sub(r", (?!\d)", ",\n  ", v.content), v.status, v.behaviour)
        for n, v in enumerate(found.verdicts, start=1)
    ]
    checked = any(verdict.behaviour != NOT_CHECKED for verdict in found.verdicts)
    width = len(header) if checked else len(header) - 1
    console.table(header[:width], [row[:width] for row in rows])
    for number, verdict in enumerate(found.verdicts, start=1):
        if not verdict.outcome.is_carried and (lines := list(_explained(verdict, found.version))):
            console.out("\n".join([f'\nPatch {number}, "{verdict.subject}":', *lines]))
    if notes := [f"Patch {n}: {note}" for n, v in enumerate(found.verdicts, 1) for note in v.notes]:
        console.out("\n" + "\n".join(notes))
    for number, verdict in enumerate(found.verdicts, start=1):
        if verdict.outcome == Outcome.MERGED and not found.stopped:
            console.out(f'\nReview the merge of patch {number}, "{verdict.subject}":')
            console.out("\n".join([*map(_headline, verdict.conflicts), _indented(verdict.review)]))
    if found.folder and not checked:
        option = hints.option("behaviour", True)
        console.out(f"\nBehaviour was not checked. {option} runs each patch's live cases too.")


def _indented(diff: str) -> str:
    return textwrap.indent(diff, " " * 6)


def _headline(found: FileConflict) -> str:
    size = console.count(found.places, "place")
    size = f"{console.count(found.lines, 'line')} in {size}" if found.lines else size
    within = f", in {console.some(found.functions)}" if found.functions else ""
    to = (
        f" to {console.some(found.moved_to)}"
        if found.moved_to and found.cause in (Cause.MOVED, Cause.SPLIT)
        else ""
    )
    return f"  {found.file} ({size}{within}): {_WHY[found.cause]}{to}."


def _explained(verdict: PatchVerdict, version: str) -> Iterator[str]:
    for found in verdict.conflicts:
        yield _headline(found)
        if found.upstream_change:
            yield f"    What upstream did there:\n{_indented(found.upstream_change)}"
    if verdict.conflicts and verdict.needs:
        yield f"  It also needs patch {console.some(list(map(str, verdict.needs)))}."
    if verdict.flaws:
        what = "Its merge was not kept, since it" if verdict.conflicts else "It"
        yield f"  {what} does not hold together:{console.bullets(verdict.flaws)}"
    if (verdict.upstream_share or 0) >= overlap.MOST:
        yield f"  {version} already has {verdict.upstream_share:.0%} of the patch's new lines."
        yield "  If it has made the same change, drop the patch."
