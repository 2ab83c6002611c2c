"""Absolute thresholds and calibrated pairs: the format of ci/thresholds.toml."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from vllm_series.checks.accuracy.result import Claim
from vllm_series.engine.report.results import Status
from vllm_series.system import formats
from vllm_series.system.formats import Strict

FORMAT = 2

Fraction = Annotated[float, Meta(ge=0, le=1)]


class Settings(Strict, frozen=True):
    device: str
    # The `thresholds` name of one of the pin's comparisons, or "" for the first comparison.
    generation_config: str
    repetition_penalty: float
    fewshot: int
    task_version: int


class Score(Strict, frozen=True):
    model: str
    task: str
    samples: int
    settings: Settings
    expected: Fraction
    tolerance: Fraction
    source: Literal["measured", "upstream"]

    def is_met_by(self, score: float) -> bool:
        return abs(score - self.expected) <= self.tolerance + 1e-9

    def judge(self, name: str, score: float) -> Claim:
        origin = "measured here" if self.source == "measured" else "taken from upstream"
        reason = f"{score:.3f}; expected {self.expected:g} ±{self.tolerance:g}, {origin}"
        return Claim(name, Status.of(self.is_met_by(score)), reason)


class Calibrated(Strict, frozen=True):
    """A model and task on which a comparison that expects a drop is known to show one."""

    model: str
    task: str


class Thresholds(Strict, frozen=True):
    format: Literal[1, 2]
    score: list[Score] = []
    calibrated: list[Calibrated] = []

    def find(self, model: str, task: str, samples: int, settings: Settings) -> Score | None:
        wanted = (model, task, samples, settings)
        return next(
            (s for s in self.score if (s.model, s.task, s.samples, s.settings) == wanted), None
        )


def load(path: Path) -> Thresholds:
    return formats.load(path, Thresholds, newest=FORMAT)
