"""The commands of docs/own-ci.md, on the stand-in for vLLM."""

import os
import re
import shutil
import subprocess
import sys

from serving_world import SERVING_RELEASE
from world import ROOT, git, make_sdist, write


def test_the_guide(serving, tmp_path):
    serving.change_limit()
    serving.ok("export")
    team = tmp_path / "team"
    write(team / "my-patches", serving.patches())
    git(team, "init", "-q")
    write(
        tmp_path,
        {"bin/vllm-series": f'#!/bin/sh\nexec {sys.executable} -m vllm_series "$@" --root .\n'},
    )
    (tmp_path / "bin/vllm-series").chmod(0o755)
    env = {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}", "PYTHONPATH": str(ROOT / "harness")}
    later = make_sdist(tmp_path / "vllm-2.0.tar.gz", SERVING_RELEASE)

    def run(line):
        line = line.replace("0.24.0", f"'{serving.sdist}'").replace("latest", str(later))
        subprocess.run(["bash", "-ec", line], cwd=team, env=os.environ | env, check=True)

    guide = (ROOT / "docs/own-ci.md").read_text()
    first, *rest = re.search(r"```bash\n(.*?)```", guide, re.S)[1].splitlines()
    run(first)
    # The stand-in has no kernels to compile, and a model and an lm_eval of its own.
    for name in ("ci", "tests"):
        shutil.copytree(serving.root / name, team / name)
    shutil.copy(serving.sdist, team)
    shutil.copy(serving.toml, team / "patches/1.0")
    for line in rest:
        run(line)
    for lock in serving.pin.glob("*.lock"):
        shutil.copy(lock, team / "patches/1.0")
    steps = re.findall(r"- run: (vllm-series .*)", guide)
    assert steps
    for line in steps:
        run(line)
    assert list(team.glob("work/*/report/report.html")) and list(team.glob("dist/*.pyz"))
