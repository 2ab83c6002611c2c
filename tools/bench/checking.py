"""`check` and `prove`, in a copy of this project that has an empty cache of its own."""

import os
import shutil
from pathlib import Path

from tools.bench.measure import Cost, Timing, cost
from vllm_series.pins.project import Project
from vllm_series.pins.shipped import SHIPPED
from vllm_series.system import files


def checking(project: Project, scratch: Path) -> list[Timing]:
    files.require_disk(scratch, 12, "A check from an empty cache")
    for name in ("ci", "harness", "patches", "scripts", "tests", "tools"):
        shutil.copytree(SHIPPED / name, scratch / name)
    cache = scratch / "cache"
    env = {**os.environ, "XDG_CACHE_HOME": str(cache), "UV_CACHE_DIR": str(cache / "uv")}
    env["HF_HOME"] = str(cache / "huggingface")
    settings = project.pin.config.bench

    def run(*words: str) -> Cost:
        command = [str(scratch / "scripts/vllm-series"), *words, "--pin", project.pin.name]
        return cost(command, scratch / "bench.log", every=3, env=env)

    cold = run("check")
    runs: dict[str, list[Cost]] = {"edited": [], "unchanged": []}
    for _ in range(settings.edit_rounds):
        with (scratch / "work" / project.pin.name / "vllm" / settings.edit).open("a") as module:
            module.write("# An edit.\n")
        runs["edited"].append(run("check"))
        runs["unchanged"].append(run("check"))
    proved, proved_again = run("prove"), run("prove")
    seconds = {name: [one.seconds for one in costs] for name, costs in runs.items()}
    edited = runs["edited"][0]
    return [
        Timing("check from an empty cache / after an edit", [cold.seconds], [edited.seconds]),
        Timing(
            "check with nothing changed / after an edit", seconds["unchanged"], seconds["edited"]
        ),
        Timing("prove with nothing changed / at first", [proved_again.seconds], [proved.seconds]),
        Timing(
            "peak memory from an empty cache / after an edit", [cold.gib], [edited.gib], memory=True
        ),
    ]
