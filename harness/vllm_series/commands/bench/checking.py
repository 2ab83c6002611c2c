"""`check` and `prove`, timed in turns with the same commands of an earlier commit."""

import os
import shutil
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from vllm_series.commands.bench.earlier import clone as clone_earlier
from vllm_series.commands.bench.measure import Cost, Timing, cost
from vllm_series.pins.project import SHIPPED, Project, pins_in
from vllm_series.system import files
from vllm_series.system.errors import UsageError
from vllm_series.system.turns import in_turns


@dataclass(frozen=True)
class _Clone:
    """A copy of this project, with a cache of its own."""

    root: Path
    pin: str

    def _cost(self, *words: str) -> Cost:
        cache = self.root / "cache"
        env = {**os.environ, "XDG_CACHE_HOME": str(cache), "UV_CACHE_DIR": str(cache / "uv")}
        env["HF_HOME"] = str(cache / "huggingface")
        env["PYTHONPATH"] = str(self.root / "harness")
        return cost(words, self.root / "bench.log", every=3, env=env)

    def run(self, command: str) -> Cost:
        return self._cost(str(self.root / "scripts/vllm-series"), command, "--pin", self.pin)

    def check_after_editing(self, name: str, *, older_steps: bool = False) -> Cost:
        with (self.root / "work" / self.pin / "vllm" / name).open("a") as module:
            module.write("# An edit.\n")
        if older_steps:
            module_name = f"{__package__}.older_steps"
            return self._cost(sys.executable, "-m", module_name, str(self.root), self.pin)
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

    def both(command: str) -> list[list[Cost]]:
        return [[ours.run(command)], [earlier.run(command)]]

    def row(what: str, runs: list[list[Cost]], goal: str = "") -> Timing:
        new, old = ([run.seconds for run in side] for side in runs)
        return Timing(f"{what} / {original.defaults.bench.earlier_harness}", new, old, goal)

    def memory(what: str, runs: list[list[Cost]]) -> Timing:
        new, old = ([run.gib for run in side] for side in runs)
        return Timing(f"peak memory, {what} / the same", new, old, "at most 1", memory=True)

    cold = both("check")
    settings = original.pin.config.bench
    samplers = [
        partial(ours.check_after_editing, settings.edit),
        partial(earlier.check_after_editing, settings.edit),
        partial(ours.check_after_editing, settings.edit, older_steps=True),
    ]
    edited, reference, older = in_turns(samplers, settings.edit_rounds, warm_up=False)
    ours.run("check")  # The last edit may have been followed by only some of the steps.
    unchanged = [ours.run("check") for _ in range(settings.edit_rounds)]
    proved = both("prove")
    return [
        row("check from an empty cache", cold),
        row("check after an edit", [edited, reference], "at most 1.25"),
        row("the same, with only that commit's steps", [older, reference], "at most 0.7"),
        row("check with nothing changed / after an edit", [unchanged, reference], "at most 0.03"),
        row("prove", proved),
        row("prove with nothing changed", [[ours.run("prove")], proved[1]]),
        memory("from an empty cache", cold),
        memory("after an edit", [edited, reference]),
        memory("after an edit, with only that commit's steps", [older, reference]),
    ]
