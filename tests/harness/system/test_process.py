"""Servers that die, and servers that must."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from vllm_series.build.runtime import Runtime
from vllm_series.serving import server
from world import ROOT, write

PARENT = """
import sys, time
from pathlib import Path
from vllm_series.system import process
# One child has its own process group and no variables; the other has its own session.
script = "setsid sleep 300 & set -m; env -i sleep 300 & sleep 0.2; echo started; wait"
with process.spawn(["bash", "-c", script], Path(sys.argv[1])):
    while not Path(sys.argv[1]).read_text():
        time.sleep(0.01)
    print("ready", flush=True)
    time.sleep(300)
"""


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_no_child_outlives_the_harness(tmp_path, how):
    code = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + PARENT
    env = {**os.environ, "PYTHONPATH": str(ROOT / "harness")}
    command = [sys.executable, "-c", code, tmp_path / "log"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        children = psutil.Process(parent.pid).children(recursive=True)
        assert [child.name() for child in children].count("sleep") == 2
        parent.send_signal(how)
    alive = psutil.wait_procs(children, timeout=30)[1]
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []


def test_a_server_that_dies_shows_its_last_lines(tmp_path):
    write(
        tmp_path,
        {"bin/vllm": '#!/bin/sh\necho "$@" $VLLM_NO_USAGE_STATS; echo no memory; exit 3\n'},
    )
    (tmp_path / "bin/vllm").chmod(0o755)
    runtime = Runtime("cpu", *[str(tmp_path)] * 4, {}, [], [])
    expected = r"(?s)status 3.*--host 127\.0\.0\.1.* 1\n.*no memory"
    with (
        pytest.raises(server.ServerError, match=expected),
        server.start(runtime, tmp_path, [], tmp_path / "server.log"),
    ):
        pass
