"""The three-way merge of one text."""

from dataclasses import dataclass, field
from functools import cached_property

from vllm_series.rebase.causes import Cause
from vllm_series.rebase.merging import edits, imports
from vllm_series.rebase.merging.edits import Replacement
from vllm_series.rebase.merging.python import Code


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
        if len({edits.apply(self.old.lines, side) for side in (place.mine, place.theirs)}) == 1:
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
        without = Code(edits.apply(self.old.lines, others))
        return without.means_the_same(self.upstream)

    def merged(self) -> Code | None:
        """Return the text with both sides' changes, or None if that needs a person.

        Changes to neighbouring lines need one too: nothing in the text shows that they agree.
        """
        causes = {id(conflict.place): conflict.cause for conflict in self.conflicts}
        if {Cause.SAME_CODE, Cause.NEIGHBOURS} & set(causes.values()):
            return None
        kept: list[Replacement] = []
        for place in self._places:
            cause = causes.get(id(place))
            if cause is not Cause.REFORMATTED:
                kept += place.theirs
            if cause not in (Cause.UPSTREAM_HAS_IT, Cause.IMPORTS):
                kept += place.mine
        result = Code(edits.apply(self.old.lines, kept))
        if not self._is_python:
            return result
        if Cause.IMPORTS in causes.values():
            before, after = map(imports.of, (self.old, self.patched))
            if before == after:  # An import that only changes its place may do so for a reason.
                return None
            whole = imports.changed(result, after - before, before - after)
            return whole if whole and whole.parses else None
        return result if result.parses else None
