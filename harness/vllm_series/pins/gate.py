"""[gate] in upstream.toml: what a series means to change in a server's outputs."""

from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta, field

from vllm_series.system.formats import Strict


class Expect(StrEnum):
    SAME = "same"
    NO_HARM = "no harm"
    DROP = "drop"


class Comparison(Strict, frozen=True):
    """Two servers, by their arguments, and what is expected of the patched one."""

    # It completes a claim's name, as in "No harm with the default".
    name: str
    expect: Annotated[list[Expect], Meta(min_length=1)]
    unpatched: list[str] = []
    patched: list[str] = []
    # The `generation_config` setting of the absolute thresholds that the patched score must meet.
    thresholds: str = ""
    # The patch that makes the two sides agree, by its file name without number or suffix.
    patch: str = ""


class ApiDifference(Strict, frozen=True):
    """Replies that the series means to change. Both lists hold patterns, in which * is any text."""

    # The probes, as in "chat: stop*".
    probes: Annotated[list[str], Meta(min_length=1)]
    why: Annotated[str, Meta(min_length=1)]
    # The places in their replies, as in "error/message".
    at: list[str] = field(default_factory=lambda: ["*"])


class Gate(Strict, frozen=True):
    # If set, the rest of this table applies only to a series whose diff holds this text.
    if_series_mentions: str = ""
    # Arguments for both sides of the first comparison, which every series gets.
    args: list[str] = []
    # Why the first comparison's outputs may differ. They are then shown, and decide nothing.
    outputs_may_differ: str = ""
    # Written into the model's generation_config.json, unless that has a penalty of its own.
    repetition_penalty: float | None = None
    compare: list[Comparison] = []
    api_differs: list[ApiDifference] = []

    def __post_init__(self) -> None:
        if len({comparison.name for comparison in self.compare}) < len(self.compare):
            raise ValueError("two comparisons have the same name")


class Format1Accuracy(Strict, frozen=True):
    """Format 1's [accuracy], from when the harness had one series' comparisons built in."""

    base_default: Literal["vllm", "auto"] = "auto"

    def as_gate(self) -> Gate:
        """Return those comparisons, so that a format 1 pin keeps its meaning."""
        vllm = ["--generation-config", "vllm"]
        auto = ["--generation-config", "auto"]
        neutral, by_model = ([], auto) if self.base_default == "vllm" else (vllm, [])
        harmless = [Expect.SAME, Expect.NO_HARM]
        return Gate(
            if_series_mentions="generation_config",
            args=by_model,
            repetition_penalty=1.1,
            compare=[
                Comparison("with --generation-config vllm", harmless, neutral, vllm, "vllm"),
                Comparison("with the default", harmless, by_model, [], "auto"),
                Comparison(
                    "when the model's sampling defaults are applied", [Expect.DROP], neutral, []
                ),
            ],
        )
