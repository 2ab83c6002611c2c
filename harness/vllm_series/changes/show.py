"""The changes on the terminal, and as one page."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import jinja2
import msgspec

from vllm_series.changes.change import Change, Changes, How, Kind
from vllm_series.system import console, files, formats, redact
from vllm_series.system.errors import SeriesError

# So many changes near the patches are shown at once. The page has the rest, folded.
_MOST_CODE = 12
_MOST_LINES = 25
_FOR_CLIENTS = (Kind.ROUTE, Kind.FIELD, Kind.REPLY)
_IN_RESULTS = (Kind.OUTPUT, Kind.SCORE, Kind.SPEED)


@dataclass(frozen=True)
class Section:
    title: str
    changes: list[Change]
    folded: bool = False


def sections(found: Changes) -> list[Section]:
    others = [one for one in found.changes if one.matters and not one.yours]
    code = [one for one in found.changes if one.kind is Kind.CODE]
    added = [c for c in found.changes if c.change is How.ADDED and c.kind is not Kind.CODE]
    every = [
        Section("Your own arguments", [one for one in found.changes if one.yours]),
        Section("What can break a client", [c for c in others if c.kind in _FOR_CLIENTS]),
        Section("Outputs, scores and speed", [c for c in others if c.kind in _IN_RESULTS]),
        Section(
            "Flags, variables and metrics",
            [one for one in others if one.kind not in (*_FOR_CLIENTS, *_IN_RESULTS)],
        ),
        Section("Near your patches", code[:_MOST_CODE]),
        Section("Near your patches, with less in common", code[_MOST_CODE:], folded=True),
        Section("What is new", added, folded=True),
    ]
    return [section for section in every if section.changes]


def headline(found: Changes) -> str:
    count = sum(one.matters for one in found.changes)
    if not count:
        return f"Nothing that was compared is removed or changed from {found.old} to {found.new}"
    return f"From {found.old} to {found.new}, {console.count(count, 'thing')} removed or changed"


def remarks(one: Change) -> Iterator[str]:
    if one.detail:
        yield one.detail
    if one.patches:
        yield f"Patch {console.some(list(map(str, one.patches)), 12)}"
    if len(one.first) == 1:
        yield f"First in {one.first[0]}"
    elif one.first:
        yield f"First in one of {one.first[0]} to {one.first[-1]}"


def save(found: Changes, folder: Path) -> Path:
    """Write the page and the JSON, with no secret of the user's in either. Return the page."""
    text = redact.secrets(msgspec.json.encode(found).decode())
    safe = msgspec.json.decode(text, type=Changes)
    formats.save(folder / "changes.json", safe)
    env = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    values = {"sections": sections(safe), "headline": headline(safe), "remarks": remarks}
    files.write(
        folder / "changes.html", env.get_template("page.html.j2").render(found=safe, **values)
    )
    return folder / "changes.html"


def on_terminal(found: Changes, page: Path) -> None:
    for section in sections(found):
        console.out(f"\n{section.title} ({len(section.changes)})")
        is_new = section.changes[0].kind is not Kind.CODE and section.folded
        shown = section.changes[:_MOST_LINES] if is_new or not section.folded else []
        for one in shown:
            console.out(f"  {one.kind} {one.name}: {one.change}")
            for line in () if is_new else (*remarks(one), *(f"  {x}" for x in one.example)):
                console.out(f"      {line}")
        if rest := len(section.changes) - len(shown):
            console.out(f"  The report has {rest} more." if shown else "  The report lists them.")
    console.out("\n" + "\n".join([*found.notes, f"\n{headline(found)}.", f"Report: {page}"]))


def require_none(found: Changes) -> None:
    if count := sum(one.matters for one in found.changes):
        raise SeriesError(f"the upgrade removes or changes {console.count(count, 'thing')}")
