"""The options of `check`, `eval` and `test-gpu`, for the command line and the API alike."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from vllm_series.build.runtime import BackendChoice

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each is the command's option of that name. One that is None gets its default."""

    backend: BackendChoice = None
    python: PathLike | None = None
    # Run the live cases on the unpatched release too, for the report.
    compare: bool = True
    # Also run the pin's slow live cases, and every test of upstream's that bears on a patch.
    thorough: bool = False
    # Look only for a fault in what has changed since the last check. That is never a pass.
    quick: bool = False
    # Reuse no saved result.
    fresh: bool = False
    # If the gate fails, find the first patch at which it does.
    bisect: bool = False
    # Also compare speed and memory, with `model`, `args` and `prompts`; see docs/speed.md.
    perf: bool = False

    # The rest are the gate's; see docs/accuracy.md.
    model: PathLike | None = None
    task: str | None = None
    include_path: PathLike | None = None
    config: PathLike | None = None
    data: PathLike | None = None
    limit: int | None = None
    prompts: PathLike | None = None
    # A list of words, or text that is split as a shell would split it.
    args: Sequence[str] | None = None
    alpha: float | None = None
    power: float | None = None
    margin: float | None = None
