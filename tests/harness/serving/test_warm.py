"""A warm start must be indistinguishable from a plain one, or else be a plain one."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from vllm_series.build.runtime import Preload, Runtime
from vllm_series.serving.warm import PLAIN_VARIABLE, Pool, with_vllm
from vllm_series.system import process
from world import write

# `tempfile` stands for a slow library. `gettext` only shows that the start was warm.
LIBRARIES = ["gettext", "tempfile", "numpy.random", "webbrowser", "zoneinfo"]
WARM = "import sys; print('gettext' in sys.modules)"
ENV = {"PATH": os.defpath, "LANG": "C.UTF-8"}


@pytest.fixture
def pool(tmp_path):
    with Pool(tmp_path / "logs") as made:
        yield made


@pytest.fixture
def python(pool):
    return pool.python(sys.executable, LIBRARIES, ENV)


def run(program, *args, env=None, **options):
    done = subprocess.run(
        [program, *args], env=ENV | (env or {}), capture_output=True, text=True, **options
    )
    return done.returncode, done.stdout


def is_alive(child):
    with suppress(psutil.NoSuchProcess):
        return child.status() != psutil.STATUS_ZOMBIE
    return False


PROGRAM = """
import atexit, multiprocessing, os, sys
import mine
def child(queue): queue.put((mine.NAME, os.environ.get("MINE")))
if __name__ == "__main__":
    atexit.register(print, "at exit")
    print(sys.argv[1:], os.getcwd(), sys.stdin.read(), os.read(int(sys.argv[1]), 9), sys.path[:2])
    context = multiprocessing.get_context("spawn")
    queue = context.Queue()
    context.Process(target=child, args=(queue,)).start()
    print(queue.get())
    sys.exit(3)
"""


@pytest.mark.parametrize("how", [["program.py"], ["-m", "program"]])
def test_each_process_has_its_own_arguments_files_variables_and_tree(python, tmp_path, how):
    write(tmp_path, {"program.py": PROGRAM, "a/mine.py": "NAME = 1", "b/mine.py": "NAME = 2"})
    for tree, more in (("a", {"MINE": "set"}), ("b", {})):
        env, results = {"PYTHONPATH": str(tmp_path / tree), **more}, []
        for program in (python, sys.executable):
            with (tmp_path / tree / "mine.py").open() as file:
                options = {"cwd": tmp_path, "input": "typed", "pass_fds": [file.fileno()]}
                results.append(run(program, *how, str(file.fileno()), "a b", env=env, **options))
        assert results[0] == results[1] and results[0][0] == 3
        assert run(python, "-c", WARM, env=env) == (0, "True\n")


def test_the_libraries_are_imported_only_once_a_process_wants_them(pool, tmp_path):
    python = pool.python(sys.executable, ["gettext", "this"], ENV)  # `this` prints as it loads.
    log = tmp_path / "logs/preload-0.log"
    time.sleep(0.5)
    assert log.read_text() == ""
    assert run(python, "-c", WARM) == (0, "True\n")
    assert "Zen of Python" in log.read_text()


def test_errors_signals_and_random_numbers(python):
    assert run(python, "-c", "1 / 0")[0] == 1
    assert run(python, "-c", "import os; os.kill(os.getpid(), 9)")[0] == -signal.SIGKILL
    draw = "import numpy.random as r; print(r.random())"
    assert run(python, "-c", draw) != run(python, "-c", draw)


@pytest.mark.parametrize(
    ("env", "files"),
    [
        ({"OMP_NUM_THREADS": "3"}, {}),
        ({"PYTHONTZPATH": "/x"}, {}),
        ({}, {"tempfile.py": ""}),
        ({}, {"sitecustomize.py": ""}),
    ],
)
def test_whatever_could_differ_gets_a_plain_start(python, tmp_path, env, files):
    write(tmp_path / "tree", files)
    assert run(python, "-c", WARM, env=env | {"PYTHONPATH": str(tmp_path / "tree")}) == (
        0,
        "False\n",
    )


def test_a_variable_that_a_library_read_on_import_gets_a_plain_start(pool):
    python = pool.python(sys.executable, ["gettext", "huggingface_hub.constants"], ENV)
    assert run(python, "-c", WARM, env={"OTHER": "1"}) == (0, "True\n")
    assert run(python, "-c", WARM, env={"HF_HUB_OFFLINE": "1"}) == (0, "False\n")


def test_a_preload_that_fails_or_is_switched_off_gets_a_plain_start(pool, monkeypatch):
    assert run(pool.python(sys.executable, ["gettext", ".bad"], ENV), "-c", WARM) == (0, "False\n")
    monkeypatch.setenv(PLAIN_VARIABLE, "1")
    assert pool.python(sys.executable, LIBRARIES, ENV) == sys.executable


@pytest.mark.parametrize("end", ["client", "pool"])
def test_a_forked_process_and_its_children_end_with_the_client_or_the_pool(
    pool, python, tmp_path, end
):
    code = "import os, time; os.fork(); os.write(1, b'%d ' % os.getpid()); time.sleep(300)"
    with process.spawn([python, "-c", code], tmp_path / "log", env=ENV) as client:
        while len(pids := process.read_log(tmp_path / "log").split()) < 2:
            time.sleep(0.02)
        forked = [psutil.Process(int(pid)) for pid in pids]
        client.kill() if end == "client" else pool.close()
        deadline = time.monotonic() + 10
        while any(map(is_alive, forked)):
            assert time.monotonic() < deadline
            time.sleep(0.02)


def test_one_server_of_a_check_starts_plainly_and_the_others_warm(serving):
    serving.replace(
        serving.toml, "[environments.cpu]\n", '[environments.cpu]\npreload = ["sched"]\n'
    )
    serving.plant('print("started with"', 'print("sched" in sys.modules')
    assert serving.check().passed
    logs = serving.work / "report/logs"
    assert (logs / "accuracy/patched/server.log").read_text().startswith("False")
    assert (logs / "live-tests/limit/server.log").read_text().startswith("True")


@pytest.mark.parametrize(("starts_a_thread", "warm"), [("first", "True"), ("True", "False")])
def test_a_thread_that_only_the_first_import_starts_does_not_rule_out_forking(
    pool, tmp_path, starts_a_thread, warm
):
    library = f"""
import pathlib, threading, time
mark = pathlib.Path(__file__).with_name("imported")
first = not mark.exists()
mark.touch()
if {starts_a_thread}:
    threading.Thread(target=time.sleep, args=[60], daemon=True).start()
"""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    write(next(tmp_path.glob("env/lib/python*/site-packages")), {"tidy.py": library})
    python = pool.python(str(tmp_path / "env/bin/python"), ["gettext", "tidy"], ENV)
    assert run(python, "-c", WARM) == (0, f"{warm}\n")


def test_another_kind_has_a_parent_with_its_own_variables(pool, python):
    other = {"LANG": "C"}
    assert run(python, "-c", WARM, env=other) == (0, "False\n")
    second = pool.python(sys.executable, LIBRARIES, ENV | other, "other")
    assert run(second, "-c", WARM, env=other) == (0, "True\n")
    assert run(python, "-c", WARM) == (0, "True\n")


VLLM = """
import os, sys
print("loading", file=sys.stderr)
LEVEL = os.environ.get("LEVEL")
"""
WHAT_IS_LOADED = """
import sys
print("gettext" in sys.modules, "vllm" in sys.modules, end=" ")
import vllm
print(vllm.LEVEL)
"""


@pytest.fixture
def start_on_tree(pool, tmp_path):
    """Returns a function that runs code under a parent which has imported the tree's `vllm`."""

    def start(code, variables, vllm=VLLM, plugins="plugins"):
        write(tmp_path / "tree", {"vllm/__init__.py": vllm})
        preload = Preload(["gettext", "huggingface_hub.constants"], {}, ["vllm"])
        plain = Runtime("cpu", f"{tmp_path}/tree", sys.prefix, "", "", {}, [], [], preload=preload)
        (log := tmp_path / "log").unlink(missing_ok=True)
        with with_vllm(pool.runtime(plain), tmp_path / "plugins", log) as runtime:
            env = runtime.test_environ() | variables
            env["PYTHONPATH"] += f":{tmp_path / plugins}"
            command = [runtime.python, "-c", code]
            return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    return start


def test_vllm_is_imported_once_and_what_it_printed_is_in_each_log(start_on_tree):
    done = start_on_tree(WHAT_IS_LOADED, {"UNREAD": "1"})
    assert (done.stdout, done.stderr) == ("True True None\n", "loading\n")


@pytest.mark.parametrize(
    ("variables", "plugins", "expected"),
    [
        ({"LEVEL": "2"}, "plugins", "True False 2"),
        ({}, "other-plugins", "True False None"),
        ({"HF_HUB_OFFLINE": "maybe"}, "plugins", "False False None"),
    ],
)
def test_vllm_is_imported_anew_whenever_it_could_differ(
    start_on_tree, variables, plugins, expected
):
    assert start_on_tree(WHAT_IS_LOADED, variables, plugins=plugins).stdout == f"{expected}\n"


def test_a_tree_that_cannot_be_imported_fails_in_the_process_that_needs_it(start_on_tree):
    assert start_on_tree("import vllm", {}).returncode == 0
    done = start_on_tree("import vllm", {}, vllm="import absent")
    assert done.returncode == 1 and "No module named 'absent'" in done.stderr
