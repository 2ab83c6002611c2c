"""What a flag, a variable or a field accepts, and how two versions of that differ."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from vllm_series.changes.change import Change, How, Kind
from vllm_series.changes.source.tree import UNKNOWN


@dataclass(frozen=True)
class Setting:
    default: object = UNKNOWN
    # The only values that it takes, if that is known.
    choices: frozenset[str] | None = None
    required: bool = False
    # Such as `le` or `max_length`, as pydantic names them.
    bounds: Mapping[str, float] = field(default_factory=dict)

    def differences(self, new: "Setting") -> Iterator[str]:
        """Yield what a user of this version may notice. That it accepts more is no difference."""
        if UNKNOWN not in (self.default, new.default) and self.default != new.default:
            yield f"its default was {self.default!r}, and is {new.default!r}"
        if self.choices and new.choices and (lost := sorted(self.choices - new.choices)):
            yield f"it no longer takes {', '.join(lost)}"
        if new.required and not self.required:
            yield "it is now required"
        for name, bound in new.bounds.items():
            was = self.bounds.get(name)
            is_lower_bound = name in ("ge", "gt", "min_length")
            if was is None or (bound > was if is_lower_bound else bound < was):
                yield f"it now has the bound {name}={bound}"


def compare(kind: Kind, old: Mapping[str, Setting], new: Mapping[str, Setting]) -> list[Change]:
    found = [Change(kind, name, How.REMOVED) for name in sorted(old.keys() - new.keys())]
    for name in sorted(old.keys() & new.keys()):
        if said := list(old[name].differences(new[name])):
            found.append(Change(kind, name, How.CHANGED, "; ".join(said)))
    return found + [Change(kind, name, How.ADDED) for name in sorted(new.keys() - old.keys())]
