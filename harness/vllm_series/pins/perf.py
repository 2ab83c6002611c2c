"""[perf] in upstream.toml: what a series means to change in a server's speed and memory."""

from typing import Annotated

from msgspec import Meta

from vllm_series.system.formats import Strict


class _Declared(Strict, frozen=True, kw_only=True):
    # Patterns of the measures' names, in which * is any text.
    measures: Annotated[list[str], Meta(min_length=1)]
    # If set, it holds only for a series with this patch: its file name without number or suffix.
    patch: str = ""
    # If set, it holds only on these backends.
    backends: list[str] = []


class Gain(_Declared, frozen=True, kw_only=True):
    """With 0.2, a time or a size must fall by a fifth, and a throughput must rise by a fifth."""

    at_least: Annotated[float, Meta(gt=0)]


class AcceptedCost(_Declared, frozen=True, kw_only=True):
    """It takes the place of the margin."""

    at_most: Annotated[float, Meta(gt=0)]
    why: Annotated[str, Meta(min_length=1)]


class Perf(Strict, frozen=True):
    gains: list[Gain] = []
    costs: list[AcceptedCost] = []

    @property
    def declared(self) -> list[Gain | AcceptedCost]:
        return [*self.gains, *self.costs]
