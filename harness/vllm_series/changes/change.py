"""One difference between two releases, as data. `Changes` is the format of `changes --json`."""

from enum import StrEnum
from typing import Final

from msgspec import Struct, field

FORMAT: Final = 1


class Kind(StrEnum):
    """In the order of the report: first what a client meets."""

    ROUTE = "route"
    FIELD = "field"
    REPLY = "reply"
    OUTPUT = "output"
    SCORE = "score"
    SPEED = "speed"
    FLAG = "flag"
    VARIABLE = "variable"
    METRIC = "metric"
    CODE = "code"


class How(StrEnum):
    REMOVED = "removed"
    CHANGED = "changed"
    ADDED = "added"


class Change(Struct, omit_defaults=True):
    kind: Kind
    name: str
    change: How
    detail: str = ""
    # Lines that show one case of it.
    example: list[str] = []
    # Whether it is about one of the user's own flags.
    yours: bool = False
    # For code: the patches that it bears on, and how much it has in common with them.
    patches: list[int] = []
    weight: float = 0
    # After a bisect: the first release or commit that has it, or the few of which one is.
    first: list[str] = []

    @property
    def key(self) -> tuple[Kind, str, How]:
        return self.kind, self.name, self.change

    @property
    def matters(self) -> bool:
        """Whether something that works today may stop working, or give another result."""
        return self.kind is not Kind.CODE and self.change is not How.ADDED


class Changes(Struct):
    format: int
    old: str = field(name="from")
    new: str = field(name="to")
    changes: list[Change]
    # What was compared, and what was not.
    notes: list[str]


def in_order(changes: list[Change]) -> list[Change]:
    def rank(one: Change) -> tuple[bool, int, float, int]:
        return not one.yours, list(Kind).index(one.kind), -one.weight, list(How).index(one.change)

    return sorted(changes, key=rank)
