"""The cost that each measure may have: the margin, or what the pin declares in its place."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from vllm_series.checks.speed.measures import Measure
from vllm_series.pins.perf import AcceptedCost, Gain
from vllm_series.pins.pin import Pin
from vllm_series.system import console
from vllm_series.system.errors import SeriesError


@dataclass(frozen=True)
class Limit:
    # The most that the patched cost may be, as a multiple of the unpatched one.
    cost: float
    declared: Gain | AcceptedCost | None = None


def _names(declared: Gain | AcceptedCost, measure: Measure) -> bool:
    return any(fnmatchcase(measure.name, pattern) for pattern in declared.measures)


def require_known(pin: Pin, known: Sequence[Measure]) -> None:
    """A gain that names no measure would never have to be shown."""
    for declared in pin.config.perf.declared:
        for pattern in declared.measures:
            if not any(fnmatchcase(measure.name, pattern) for measure in known):
                raise SeriesError(
                    f"[perf] in {pin.file} names {pattern!r}, which is no measure",
                    f"The measures are:{console.bullets(measure.name for measure in known)}",
                )


def in_force(
    pin: Pin, patches: Collection[str], backend: str
) -> tuple[list[Gain | AcceptedCost], list[str]]:
    """Return the declarations that hold for this run, and a note on each gain that does not."""
    holding: list[Gain | AcceptedCost] = []
    notes = []
    for declared in pin.config.perf.declared:
        if declared.patch and declared.patch not in patches:
            why = f"the series has no patch {declared.patch}"
        elif declared.backends and backend not in declared.backends:
            why = f"it is declared only for the backend {console.some(declared.backends)}"
        else:
            holding.append(declared)
            continue
        if isinstance(declared, Gain):
            notes.append(f"The gain in {console.some(declared.measures)} was not required: {why}.")
    return holding, notes


def of(measure: Measure, margin: float, declarations: Sequence[Gain | AcceptedCost]) -> Limit:
    match next((one for one in declarations if _names(one, measure)), None):
        case Gain(at_least=gain) as declared:
            return Limit(1 / (1 + gain) if measure.more_is_better else 1 - gain, declared)
        case AcceptedCost(at_most=cost) as declared:
            return Limit(1 + cost, declared)
    return Limit(1 + margin)
