"""The three-way merge of one text."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath

from vllm_series.rebase.causes import Cause
from vllm_series.rebase.merging import edits, imports, neighbours
from vllm_series.rebase.merging.edits import Replacement
from vllm_series.rebase.merging.neighbours import Change
from vllm_series.rebase.merging.python import Code

_PROSE = (".md", ".rst")


@dataclass
class Region:
    """A run of the old lines, with what each side did there."""

    end: int
    mine: list[Replacement] = field(default_factory=list)
    theirs: list[Replacement] = field(default_factory=list)

    @property
    def touching(self) -> list[tuple[Replacement, Replacement]]:
        return [(a, b) for a in self.mine for b in self.theirs if a.touches(b)]


@dataclass(frozen=True)
class Conflict:
    place: Region
    cause: Cause


@dataclass(frozen=True)
class ThreeWay:
    path: str
    old: Code
    patched: Code
    upstream: Code

    @cached_property
    def _is_python(self) -> bool:
        return self.path.endswith(".py")

    @cached_property
    def _places(self) -> list[Region]:
        spans = []
        for is_mine, side in ((True, self.patched), (False, self.upstream)):
            for edit in edits.between(self.old.text, side.text):
                ends = (edit.start, edit.end)
                spans.append((self.old.widened(*ends) if self._is_python else ends, is_mine, edit))
        places: list[Region] = []
        for (start, end), is_mine, edit in sorted(spans, key=lambda found: found[0]):
            if not places or start > places[-1].end:
                places.append(Region(end))
            places[-1].end = max(places[-1].end, end)
            (places[-1].mine if is_mine else places[-1].theirs).append(edit)
        return places

    @cached_property
    def conflicts(self) -> list[Conflict]:
        return [Conflict(place, self._cause(place)) for place in self._places if place.touching]

    def _cause(self, place: Region) -> Cause:
        if len({edits.apply(self.old.lines, side)[0] for side in (place.mine, place.theirs)}) == 1:
            return Cause.UPSTREAM_HAS_IT
        if self._is_python and self._is_imports(place):
            return Cause.IMPORTS
        if self._is_python and self._is_reformatted(place):
            return Cause.REFORMATTED
        overlap = any(mine.overlaps(theirs) for mine, theirs in place.touching)
        return Cause.SAME_CODE if overlap else Cause.NEIGHBOURS

    def _is_imports(self, place: Region) -> bool:
        return all(
            imports.are_all(self.old, edit.old_range)
            and imports.are_all(self.patched, edit.new_range)
            for edit in place.mine
        ) and any(
            self.old.part(e.old_range).strip() or "".join(e.lines).strip() for e in place.mine
        )

    def _is_reformatted(self, place: Region) -> bool:
        """Say whether upstream's file would mean the same without what it did here."""
        others = [edit for other in self._places if other is not place for edit in other.theirs]
        without = Code(edits.apply(self.old.lines, others)[0])
        return without.means_the_same(self.upstream)

    def _neighbours(self) -> Iterator[tuple[Change, Change]]:
        for conflict in self.conflicts:
            for mine, theirs in (
                conflict.place.touching if conflict.cause is Cause.NEIGHBOURS else ()
            ):
                yield Change(mine, self.old, self.patched), Change(theirs, self.old, self.upstream)

    def _can_join(self, mine: Change, theirs: Change) -> bool:
        if self._is_python:
            return neighbours.can_join(mine, theirs)
        is_prose = PurePosixPath(self.path).suffix in _PROSE
        return neighbours.can_join_as_text(mine.edit, theirs.edit, is_prose=is_prose)

    def merged(self) -> Code | None:
        """Return the text with both sides' changes, or None if that needs a person."""
        if any(conflict.cause is Cause.SAME_CODE for conflict in self.conflicts):
            return None
        if not all(self._can_join(*pair) for pair in self._neighbours()):
            return None
        causes = {id(conflict.place): conflict.cause for conflict in self.conflicts}
        kept: list[Replacement] = []
        for place in self._places:
            cause = causes.get(id(place))
            if cause is not Cause.REFORMATTED:
                kept += place.theirs
            if cause not in (Cause.UPSTREAM_HAS_IT, Cause.IMPORTS):
                kept += place.mine
        text, starts = edits.apply(self.old.lines, kept)
        result = Code(text)
        if not self._is_python:
            return result
        changes = (change for pair in self._neighbours() for change in pair)
        if not all(neighbours.keeps_its_place(c, result, starts[c.edit]) for c in changes):
            return None
        if Cause.IMPORTS in causes.values():
            before, after = map(imports.of, (self.old, self.patched))
            if before == after:  # An import that only changes its place may do so for a reason.
                return None
            whole = imports.changed(result, after - before, before - after)
            return whole if whole and whole.parses else None
        return result if result.parses else None
