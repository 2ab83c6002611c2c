"""Choosing upstream's tests, and telling the series' failures from all the others."""

import json
import sys
from types import SimpleNamespace

import pytest

from serving_world import SERVING_RELEASE, ServingWorld
from vllm_series.checks import pipeline
from vllm_series.checks.options import Options
from vllm_series.checks.unit import step as unit_tests
from vllm_series.checks.upstream import choice
from vllm_series.checks.upstream import step as upstream_tests
from vllm_series.engine.report import findings
from vllm_series.pins.defaults import Budget
from vllm_series.system.git import Git
from vllm_series.testing.listed import PLUGINS
from vllm_series.testing.runner import Runner, WantedFile
from world import ROOT, commit, write

QUEUE = """def order(items):
    return sorted(items)


def first(items):
    return order(items)[0]


def never_called():
    return 0
"""
TESTS = """import socket
import time
from pathlib import Path

from vllm.core.queue import first, order


def test_order():
    assert order([2, 1]) == [1, 2]


def test_first():
    assert first([1]) == 1


def test_fails_anyway():
    assert order([]) is None


def test_needs_the_network():
    socket.getaddrinfo("models.invalid", 443)


def test_hangs():
    time.sleep(600)


def test_fails_only_once():
    mark = Path({mark!r})
    was_run = mark.exists()
    mark.touch()
    assert was_run
"""
LAZY = """import sys


def test_it():
    assert ("tomlkit" in sys.modules) is {}
    import tomlkit
"""
OTHERS = {f"tests/other/test_{n}.py": "def test_it():\n    assert 1\n" for n in range(9)}


def test_files_are_ranked_by_how_they_bear_on_the_change(tmp_path):
    repo = Git.init(tmp_path / "tree")
    files = {
        "vllm/core/queue.py": QUEUE,
        "tests/a/test_direct.py": "from vllm.core.queue import order\norder([])\n",
        "tests/a/test_caller.py": "from vllm.core.queue import first\nfirst([])\n",
    }
    commit(repo.path, "Release", files | OTHERS)
    commit(repo.path, "Patch", {"vllm/core/queue.py": QUEUE.replace("sorted", "list")})
    direct, caller = choice.rank(repo, "HEAD~", "HEAD")
    assert (direct.path, direct.reason) == ("tests/a/test_direct.py", "it calls order")
    assert caller.path == "tests/a/test_caller.py" and "leads to order" in caller.reason


@pytest.fixture
def serving(tmp_path, eval_lock):
    tests = TESTS.format(mark=str(tmp_path / "mark"))
    files = {"vllm/core/queue.py": QUEUE, "tests/core/test_queue.py": tests, **OTHERS}
    made = ServingWorld(tmp_path / "a project", eval_lock, SERVING_RELEASE | files)
    defaults = (ROOT / "patches/defaults.toml").read_text()
    write(made.root, {"patches/defaults.toml": defaults.replace("per_test = 10", "per_test = 1")})
    made.ok("apply")
    return made


def run(world):
    with pipeline.begin(world.project, Options()) as steps:
        report = steps.run([upstream_tests.step(thorough=False), unit_tests.STEP])
    return report, {case.id.partition("::")[2]: case for case in report.steps[-2].cases}


def test_only_a_test_that_the_series_breaks_fails_and_its_patch_is_named(serving):
    queue = QUEUE.replace("sorted(items)", "sorted(list(items))")
    serving.commit("Harmless", {"vllm/core/queue.py": queue})
    report, cases = run(serving)
    assert report.passed
    assert {name: case.detail for name, case in cases.items()} == {
        "test_order": "",
        "test_first": "",
        "test_fails_anyway": "cannot run here: it fails without the change too",
        "test_needs_the_network": "cannot run here: it needs the network",
        "test_hangs": "cannot run here: it takes too long",
        "test_fails_only_once": "It passed only when it was repeated.",
    }

    serving.commit("Unsorted", {"vllm/core/queue.py": QUEUE.replace("sorted", "list")})
    serving.commit("Later", {"docs/guide.md": "More\n"})
    report, cases = run(serving)
    assert not report.passed
    assert [(n, c.patch) for n, c in cases.items() if c.outcome == "failed"] == [("test_order", 2)]
    assert "it breaks upstream's tests/core/test_queue.py::test_order" in serving.refused(
        "prove", "--patch=2"
    )


def test_the_plan_gives_each_files_reason_and_builds_nothing(serving):
    serving.commit("Unsorted", {"vllm/core/queue.py": QUEUE.replace("sorted", "list")})
    assert "tests/core/test_queue.py: it calls order" in serving.ok("check", "--plan")
    assert not (serving.work / "report").exists()


def test_a_patch_that_nothing_reached_is_named_with_its_lines(serving):
    queue = QUEUE.replace("sorted(items)", "sorted(list(items))")
    serving.commit("Reached", {"vllm/core/queue.py": queue})
    serving.commit("Not reached", {"vllm/core/queue.py": queue.replace("return 0", "return 1")})
    report, _ = run(serving)
    assert [patch.reach.missed for patch in report.patches] == [{}, {"vllm/core/queue.py": [10]}]
    assert [patch.subject for patch in findings.unreached(report)] == ["Not reached"]
    assert "1 of the 2 new statements" in findings.coverage(report)
    assert (
        "No test and no probe reached patch 2" in (serving.work / "report/report.html").read_text()
    )


def run_files(tmp_path, files, **budget):
    """Runs test files with the harness's own Python, which has pytest."""
    write(tmp_path, files)
    runtime = SimpleNamespace(tree=str(tmp_path), python=sys.executable, on_gpu=False, slots="")
    runtime.with_plugin = lambda folder: runtime
    runtime.test_environ = lambda: {"PYTHONPATH": f"{tmp_path}:{PLUGINS}"}
    wanted = list(map(WantedFile, files))
    return Runner(".", [], {}).run(runtime, wanted, Budget(**budget), tmp_path / "run.log")


def test_a_library_that_one_file_imports_as_it_runs_is_there_for_the_next(tmp_path):
    files = {"tests/test_a.py": LAZY.format(False), "tests/test_b.py": LAZY.format(True)}
    tally = run_files(tmp_path, files, per_test=10)
    assert [ran.outcome for ran in tally.tests.values()] == ["passed", "passed"]


@pytest.mark.slow
def test_a_file_that_was_cut_short_goes_on_when_the_others_have_had_their_turn(tmp_path):
    two = "def test_1(): pass\ndef test_2(): pass\n"
    files = {"tests/test_a.py": two, "tests/test_b.py": two}
    tally = run_files(tmp_path, files, per_file=1e-9, per_test=10)
    assert [test.removeprefix("tests/test_") for test in tally.tests] == [
        *("a.py::test_1", "b.py::test_1", "a.py::test_2", "b.py::test_2")
    ]
    assert tally.whole == set(files)

    tally = run_files(tmp_path, files, seconds=1e-9, per_test=10)
    assert (list(tally.tests), tally.whole) == (["tests/test_a.py::test_1"], set())


def test_the_callers_of_a_method_with_a_common_name_are_those_that_know_its_class(tmp_path):
    repo = Git.init(tmp_path / "tree")
    method = "class {}:\n    def update(self):\n        return 0\n"
    files = {f"vllm/other_{n}.py": method.format(f"Other{n}") for n in range(30)}
    files["vllm/scores.py"] = method.format("Scores")
    files["vllm/outputs.py"] = "from vllm.scores import Scores\ndef handle(s):\n    s.update()\n"
    files["tests/a/test_handling.py"] = "from vllm.outputs import handle\nhandle(None)\n"
    commit(repo.path, "Release", files | OTHERS)
    commit(repo.path, "Patch", {"vllm/scores.py": files["vllm/scores.py"].replace("0", "1")})
    assert [one.path for one in choice.rank(repo, "HEAD~", "HEAD")] == ["tests/a/test_handling.py"]


READS_TOKENIZER = """import json
import os
from pathlib import Path


def test_it():
    hub = Path(os.environ.get("HF_HUB_CACHE", "/nonexistent"))
    found = list(hub.glob("models--gpt2/snapshots/*/tokenizer.json"))  # A stand-in for "gpt2".
    assert [json.loads(path.read_text())["model"] for path in found] == {}
"""


def test_only_the_listed_tests_that_the_pin_names_get_a_stand_in(tmp_path, eval_lock):
    vocab = {"a": 0, "b": 1, "ab": 2, "abb": 90000, "<end>": 90001}
    whole = {"type": "BPE", "vocab": vocab, "merges": ["a b", "ab b"]}
    small = {
        "type": "BPE",
        "vocab": {"a": 0, "b": 1, "ab": 2, "<end>": 90001},
        "merges": [["a", "b"]],
    }
    tests = {"tests/test_any.py": [small], "tests/test_real.py": []}
    files = {path: READS_TOKENIZER.format(expected) for path, expected in tests.items()}
    world = ServingWorld(tmp_path / "project", eval_lock, SERVING_RELEASE | files)
    tokenizer = {"model": whole, "added_tokens": [{"content": "<end>"}]}
    write(world.model, {"tokenizer.json": json.dumps(tokenizer)})
    listed = f'upstream = {list(tests)}\nwith_stand_ins = ["tests/test_any.py"]'
    world.replace(world.toml, 'upstream = ["tests/test_old.py"]', listed)
    report, _ = run(world)
    assert {case.id.partition("::")[0] for case in report.steps[-1].cases} >= set(tests)
    assert report.passed

    write(world.model, {"tokenizer.json": json.dumps(tokenizer | {"added_tokens": []})})
    assert not run(world)[0].passed, "the pass with the earlier stand-in must not be reused"


def test_a_failure_is_tried_on_the_release_only_once(tmp_path, eval_lock):
    tests = "from vllm.core.queue import first, order\n"
    tests += "def test_fails_anyway():\n    assert order([]) is None\n"
    tests += "def test_first():\n    assert first([2, 1]) == 1\n"
    files = {"vllm/core/queue.py": QUEUE, "tests/core/test_queue.py": tests, **OTHERS}
    world = ServingWorld(tmp_path / "project", eval_lock, SERVING_RELEASE | files)
    world.ok("apply")

    def tried_on_the_release(queue):
        write(world.checkout, {"vllm/core/queue.py": queue})
        passed = run(world)[0].passed
        job = world.work / "report/logs/upstream-tests/unpatched.json"
        return passed, json.loads(job.read_text())["files"][0]["only"]

    file = "tests/core/test_queue.py"
    harmless = QUEUE.replace("sorted(items)", "sorted(list(items))")
    assert tried_on_the_release(harmless) == (True, [f"{file}::test_fails_anyway"])
    assert tried_on_the_release(QUEUE.replace("sorted", "list")) == (False, [f"{file}::test_first"])
