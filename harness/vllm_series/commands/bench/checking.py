"""`check` and `prove`, timed in turns with the same commands of an earlier commit."""

import os
import shutil
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from vllm_series.commands.bench.earlier import clone as clone_earlier
from vllm_series.commands.bench.measure import Timing
from vllm_series.pins.project import SHIPPED, Project, pins_in
from vllm_series.system import files, process
from vllm_series.system.errors import UsageError
from vllm_series.system.memory import proportional
from vllm_series.system.turns import in_turns


@dataclass(frozen=True)
class _Run:
    seconds: float
    peak_gib: float


@dataclass(frozen=True)
class _Clone:
    """A copy of this project, with a cache of its own."""

    root: Path
    pin: str

    def run(self, *command: str) -> _Run:
        cache = self.root / "cache"
        log = self.root / "bench.log"
        env = {**os.environ, "XDG_CACHE_HOME": str(cache), "UV_CACHE_DIR": str(cache / "uv")}
        env["HF_HOME"] = str(cache / "huggingface")
        words = [str(self.root / "scripts/vllm-series"), *command, "--pin", self.pin]
        started = time.monotonic()
        peak = 0
        with process.spawn(words, log, env=env) as child:
            while child.poll() is None:
                with suppress(subprocess.TimeoutExpired):
                    child.wait(3)
                peak = max(peak, proportional(child.pid))
            seconds = time.monotonic() - started
        if child.returncode:
            raise process.CommandError(words, child.returncode, process.read_log(log))
        return _Run(seconds, peak / files.GIB)

    def check_after_editing(self, name: str) -> _Run:
        with (self.root / "work" / self.pin / "vllm" / name).open("a") as module:
            module.write("# An edit.\n")
        return self.run("check")


def _clones(project: Project, scratch: Path) -> tuple[_Clone, _Clone]:
    commit = project.defaults.bench.earlier_harness
    ours = scratch / "ours"
    earlier = clone_earlier(project, scratch / "earlier")
    if project.pin.name not in pins_in(earlier / "patches"):
        raise UsageError(f"commit {commit} has no pin {project.pin.name} to compare with")
    for name in ("ci", "harness", "patches", "scripts", "tests"):
        shutil.copytree(SHIPPED / name, ours / name)
    return _Clone(ours, project.pin.name), _Clone(earlier, project.pin.name)


def checking(original: Project, scratch: Path) -> list[Timing]:
    files.require_disk(scratch, 24, "Two checks from empty caches")
    ours, earlier = _clones(original, scratch)

    def both(work: Callable[[_Clone], _Run], rounds: int) -> list[list[_Run]]:
        return in_turns([partial(work, ours), partial(work, earlier)], rounds, warm_up=False)

    def row(what: str, runs: list[list[_Run]], goal: str = "") -> Timing:
        new, old = ([run.seconds for run in side] for side in runs)
        return Timing(f"{what} / {original.defaults.bench.earlier_harness}", new, old, goal)

    def memory(what: str, runs: list[list[_Run]]) -> Timing:
        new, old = ([run.peak_gib for run in side] for side in runs)
        return Timing(f"peak memory, {what} / the same", new, old, "at most 1", memory=True)

    cold = both(lambda clone: clone.run("check"), 1)
    settings = original.pin.config.bench
    edited = both(lambda clone: clone.check_after_editing(settings.edit), settings.edit_rounds)
    unchanged = [ours.run("check") for _ in range(settings.edit_rounds)]
    proved = both(lambda clone: clone.run("prove"), 1)
    return [
        row("check from an empty cache", cold),
        row("check after an edit", edited, "at most 1.25"),
        row("check with nothing changed / after an edit", [unchanged, edited[1]], "at most 0.03"),
        row("prove", proved),
        row("prove with nothing changed", [[ours.run("prove")], proved[1]]),
        memory("from an empty cache", cold),
        memory("after an edit", edited),
    ]
