"""A hint can be pasted, and works."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from world import ROOT, write

LAUNCHER = f"""#!/bin/sh
export SERIES_LAUNCHER="$0" PYTHONPATH='{ROOT / "harness"}'
command=$1; shift
exec '{sys.executable}' -m vllm_series "$command" "$@"
"""


@pytest.fixture
def shell(series, tmp_path):
    """Runs a line in a shell, beside a Makefile and launcher that are rooted in the project."""
    shutil.copy(ROOT / "Makefile", tmp_path)
    rooted = LAUNCHER.replace('"$@"', f"--root '{series.root}' \"$@\"")
    write(tmp_path, {"scripts/vllm-series": rooted, "bin/vllm-series": LAUNCHER})
    for launcher in tmp_path.glob("*/vllm-series"):
        launcher.chmod(0o755)
    series.pin.parent.rename(series.root / "my pins")
    (series.root / "my pins/1.0/0002-describe-it.patch").unlink()
    write(series.checkout, {"docs/guide.md": "mine"})

    def run(line, cwd=tmp_path):
        env = {**os.environ, "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}", "PWD": str(cwd)}
        return subprocess.run(line, shell=True, cwd=cwd, env=env, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    ("typed", "start"),
    [
        ("vllm-series apply --root 'a project' --patches 'a project/my pins'", "vllm-series apply"),
        ("scripts/vllm-series apply --patches 'a project/my pins'", "scripts/vllm-series apply"),
    ],
)
def test_a_hint_repeats_the_program_and_the_options_that_were_given(shell, typed, start):
    hint = re.search(r"`([^`]*--force)`", shell(typed).stderr)[1]
    assert hint.startswith(start) and "--pin" not in hint
    assert shell(hint).returncode == 0
    assert shell(typed).returncode == 0


@pytest.mark.parametrize("elsewhere", [False, True])
def test_someone_who_ran_make_gets_a_make_command(shell, tmp_path, elsewhere):
    cwd = tmp_path / "bin" if elsewhere else tmp_path
    typed = f"make {'-C ..' * elsewhere} apply PIN=1.0 'PATCHES=a project/my pins'"
    hint = re.search(r"`([^`]*FORCE=1)`", shell(typed, cwd).stderr)[1]
    assert hint.startswith("make -C" if elsewhere else "make apply PIN=1.0 PATCHES=")
    # The launcher above adds --root, which the real one never does and make has no name for.
    assert shell(hint, cwd).returncode == 0
    assert shell(typed, cwd).returncode == 0


def test_the_help_groups_every_command_by_job(shell):
    text = shell("vllm-series help").stdout
    assert re.search(r"Check it:\n  check ", text) and "More:" not in text


def test_the_quick_commands_import_nothing_slow(series):
    code = (
        "import sys; from vllm_series import cli; cli.main();"
        "print({'scipy', 'numpy', 'httpx', 'jinja2', 'huggingface_hub'} & sys.modules.keys())"
    )
    command = [sys.executable, "-c", code, "status", "--root", series.root]
    env = {**os.environ, "PYTHONPATH": str(ROOT / "harness")}
    assert subprocess.check_output(command, env=env, text=True).endswith("set()\n")
