"""Choosing upstream's tests, and telling the series' failures from all the others."""

import json
import os
import time

import pytest
from msgspec.structs import replace

from serving_world import SERVING_RELEASE, ServingWorld
from vllm_series.build import backends
from vllm_series.checks import pipeline
from vllm_series.checks.options import Options
from vllm_series.checks.unit import step as unit_tests
from vllm_series.checks.upstream import choice
from vllm_series.checks.upstream import step as upstream_tests
from vllm_series.engine.report import findings
from vllm_series.engine.report.results import failures
from vllm_series.pins.project import Project
from vllm_series.system.git import Git
from vllm_series.testing import stand_ins
from vllm_series.testing.sandbox import settings_of
from vllm_series.testing.worker import Job, Worker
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
    assert ("pygments.lexers.ada" in sys.modules) is {}
    import pygments.lexers.ada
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
    direct, caller = choice.Ranker(repo).rank(repo, "HEAD~", "HEAD")
    assert (direct.path, direct.reason) == ("tests/a/test_direct.py", "it calls order")
    assert caller.path == "tests/a/test_caller.py" and "leads to order" in caller.reason


@pytest.fixture
def serving(tmp_path, eval_lock):
    tests = TESTS.format(mark=str(tmp_path / "mark"))
    files = {"vllm/core/queue.py": QUEUE, "tests/core/test_queue.py": tests, **OTHERS}
    made = ServingWorld(tmp_path / "a project", eval_lock, SERVING_RELEASE | files)
    defaults = (ROOT / "patches/defaults.toml").read_text()
    write(made.root, {"patches/defaults.toml": defaults.replace("per_test = 20", "per_test = 1")})
    made.ok("apply")
    return made


def run(world):
    with pipeline.begin(world.project, Options()) as steps:
        report = steps.run([upstream_tests.step(thorough=False), unit_tests.STEP])
    return report, {
        case.id.partition("::")[2]: case for case in report.first(upstream_tests.UpstreamStep).cases
    }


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
        "test_fails_only_once": "It did not pass at first, and passed 2 repeats in the same order.",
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


def test_the_callers_of_a_method_with_a_common_name_are_those_that_know_its_class(tmp_path):
    repo = Git.init(tmp_path / "tree")
    method = "class {}:\n    def update(self):\n        return 0\n"
    files = {f"vllm/other_{n}.py": method.format(f"Other{n}") for n in range(30)}
    files["vllm/scores.py"] = method.format("Scores")
    files["vllm/outputs.py"] = "from vllm.scores import Scores\ndef handle(s):\n    s.update()\n"
    files["tests/a/test_handling.py"] = "from vllm.outputs import handle\nhandle(None)\n"
    commit(repo.path, "Release", files | OTHERS)
    commit(repo.path, "Patch", {"vllm/scores.py": files["vllm/scores.py"].replace("0", "1")})
    assert [one.path for one in choice.Ranker(repo).rank(repo, "HEAD~", "HEAD")] == [
        "tests/a/test_handling.py"
    ]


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


def run_files(world, files):
    write(world.checkout, files)
    built = backends.build_checkout(Project.open(world.root), None)
    with Worker(built, ".", world.root / "log") as worker:
        return [result.outcome for path in files for result in worker.run(Job(path))]


def test_a_library_that_one_file_imports_as_it_runs_is_there_for_the_next(world):
    files = {"tests/test_a.py": LAZY.format(False), "tests/test_b.py": LAZY.format(True)}
    assert run_files(world, files) == ["passed", "passed"]


IMPORT = "from vllm.core.queue import first, never_called, order\n"
HARMLESS = QUEUE.replace("sorted(items)", "sorted(list(items))")
ORDER = IMPORT + "def test_order():\n    assert order([2, 1]) == [1, 2]\n"


@pytest.fixture
def release(tmp_path, eval_lock):
    """Makes a project whose release has the queue, and these tests of it."""

    def make(tests, **more):
        files = {"vllm/core/queue.py": QUEUE, "tests/core/test_queue.py": tests, **OTHERS, **more}
        made = ServingWorld(tmp_path / "project", eval_lock, SERVING_RELEASE | files)
        made.ok("apply")
        return made

    return make


def failed(report):
    return [(c.id.partition("::")[2], c.patch) for s in report.steps for c in failures(s.cases)]


def test_a_patch_that_nothing_ran_is_incomplete_until_the_pin_says_why(release):
    world = release(ORDER)
    world.commit("Reached", {"vllm/core/queue.py": HARMLESS + "    1\n    first([1])\n"})
    assert run(world)[0].passed
    world.commit("Only deletes", {"vllm/core/queue.py": HARMLESS})
    world.commit("Only words", {"vllm/core/queue.py": HARMLESS + "# A comment.\n"})
    report, _ = run(world)
    assert (report.passed, report.verdict) == (False, "incomplete")
    assert [patch.tested_by for patch in report.patches] == [
        "1 of 2 changed functions, by upstream tests",
        "nothing",
        "it leaves no code to run",
    ]
    assert 'only-deletes = "why"' in report.steps[-1].detail
    assert world.junit_failures() == {"each patch is tested"}
    assert "nothing ran" not in findings.coverage(replace(report, patches=report.patches[:1]))
    world.configure('[untested]\n"only-deletes" = "it needs a GPU"\n')
    report, _ = run(world)
    assert report.passed and "1 patch that nothing ran" in findings.coverage(report)
    assert "No test and no probe reached patch 2" in (world.work / "report/report.html").read_text()


def test_a_test_that_fails_anyway_has_tested_nothing(release):
    world = release(ORDER + "def test_other():\n    assert never_called() == 5\n")
    world.commit("Change it", {"vllm/core/queue.py": QUEUE.replace("return 0", "return 1")})
    assert run(world)[0].verdict == "incomplete"


def test_a_test_that_fails_only_after_its_neighbour_is_broken(release):
    world = release(ORDER + ORDER.replace("test_order", "test_again"))
    shared = "def order(items, seen=[]):\n    seen += items\n    return sorted(seen)\n"
    world.commit("Share", {"vllm/core/queue.py": QUEUE + shared})
    assert failed(run(world)[0]) == [("test_again", 1)]


def test_one_failure_on_the_release_excuses_no_later_run(release, tmp_path):
    busy = tmp_path / "busy"
    world = release(ORDER + f"    assert not __import__('os').path.exists({str(busy)!r})\n")
    busy.touch()
    world.commit("Harmless", {"vllm/core/queue.py": HARMLESS})
    assert failed(run(world)[0]) == []
    busy.unlink()
    world.commit("Unsorted", {"vllm/core/queue.py": QUEUE.replace("sorted", "list")})
    assert failed(run(world)[0]) == [("test_order", 2)]


def test_a_test_that_only_the_series_keeps_from_running_is_broken(release):
    world = release(ORDER)
    calls_home = "__import__('socket').getaddrinfo('models.invalid', 443)\n    return sorted"
    world.commit("Call home", {"vllm/core/queue.py": QUEUE.replace("return sorted", calls_home)})
    assert failed(run(world)[0]) == [("test_order", 1)]


def test_a_deleted_test_is_named_until_the_pin_says_why_and_a_renamed_one_is_not(release):
    other = "def test_first():\n    assert first([1]) == 1\n"
    world = release(ORDER + other)
    world.commit("Rename", {"tests/core/test_queue.py": ORDER.replace("t_order", "t_sort") + other})
    assert run(world)[0].passed
    broken = QUEUE.replace("sorted", "list")
    world.commit("Both", {"vllm/core/queue.py": broken, "tests/core/test_queue.py": IMPORT + other})
    assert failed(run(world)[0]) == [
        ("test_order", 1)
    ]  # The first patch in which its name is gone.
    world.configure('[unit.removed]\n"tests/core/test_queue.py::test_order" = "no longer sorted"\n')
    assert run(world)[0].passed


@pytest.mark.parametrize(
    ("path", "text", "name"),
    [
        ("examples/chatml.jinja", "good\n", "chatml.jinja"),
        ("csrc/norm.cpp", "void rms_norm_kernel(int x) {\n  good;\n}\n", "rms_norm"),
    ],
)
def test_a_template_or_a_kernel_chooses_the_tests_that_name_it(tmp_path, path, text, name):
    repo = Git.init(tmp_path / "tree")
    commit(repo.path, "Release", {path: text, "tests/test_it.py": f"use('{name}')\n", **OTHERS})
    commit(repo.path, "Patch", {path: text.replace("good", "bad")})
    (chosen,) = choice.Ranker(repo).rank(repo, "HEAD~", "HEAD")
    assert (chosen.path, chosen.by_other_file) == ("tests/test_it.py", True)


def test_own_tests_are_judged_against_the_release_and_one_bad_file_cancels_no_other(release):
    tests = "from tests.helper import SIZE\ndef test_needs_a_card():\n    assert SIZE == 0\n"
    tests += "def test_size():\n    assert SIZE < 3\n"
    world = release(ORDER, **{"tests/helper.py": "SIZE = 1\n", "tests/test_helped.py": tests})
    world.commit("Helper", {"tests/helper.py": "SIZE = 2\n"})
    assert run(world)[0].passed
    unloadable = "raise RuntimeError\ndef test_a():\n    pass\n"
    world.commit("Worse", {"tests/helper.py": "SIZE = 3\n", "tests/test_a.py": unloadable})
    assert failed(run(world)[0]) == [("", 0), ("test_size", 0)]


def test_a_thorough_failure_cancels_a_plain_pass_of_the_same_files(release):
    many = "import pytest\n@pytest.mark.parametrize('n', range(40))\n"
    world = release(IMPORT + many + "def test_n(n):\n    assert order([n]) == [n]\n")
    world.commit(
        "Rare", {"vllm/core/queue.py": QUEUE.replace("sorted(items)", "[n % 39 for n in items]")}
    )

    def passes(thorough):
        with pipeline.begin(world.project, Options(thorough=thorough)) as steps:
            return steps.run([steps.upstream_tests(), unit_tests.STEP, *steps.optional()]).passed

    assert [passes(False), passes(True), passes(False)] == [True, False, False]


def test_a_quick_check_finds_an_edits_fault_remembers_it_and_never_passes(release):
    world = release(ORDER)
    write(world.checkout, {"vllm/core/queue.py": HARMLESS})
    output = world.ok("check", "--quick")
    assert "NOTHING FOUND" in output and "PASSED" not in output and not world.report()["passed"]
    write(world.checkout, {"vllm/core/queue.py": QUEUE.replace("sorted", "list")})
    assert "FAILED so far: tests/core/test_queue.py::test_order" in world.refused(
        "check", "--quick"
    )
    assert not run(world)[0].passed
    assert "test_order" in world.refused("check", "--quick"), (
        "nothing has changed since, but it failed"
    )
    write(world.checkout, {"vllm/core/queue.py": HARMLESS})
    assert "NOTHING FOUND" in world.ok("check", "--quick")


def test_a_run_that_is_killed_leaves_a_report_and_clean_removes_its_folders(release, tmp_path):
    world = release(ORDER)
    started = tmp_path / "started"
    test = f"import time\ndef test_wait():\n    open({str(started)!r}, 'w')\n    time.sleep(60)\n"
    world.commit("Wait", {"tests/test_wait.py": test})
    (folder := tmp_path / "t").mkdir()
    child = world.start("check", "--quick", env={"TMPDIR": str(folder)})
    while not started.exists():
        assert child.poll() is None
        time.sleep(0.05)
    child.kill()
    child.communicate()
    statuses = [step["status"] for step in world.steps().values()]
    assert world.report()["interrupted"] and statuses == [*["passed"] * 3, "not run"]
    left = list(folder.glob("vllm-series-*"))
    assert left
    for path in left:
        os.utime(path, (0, 0))
    world.ok("clean", env={"TMPDIR": str(folder)})
    assert not list(folder.glob("vllm-series-*"))


def test_a_new_test_that_needs_a_kernel_which_the_build_lacks_is_no_failure_and_no_pass(release):
    ops = "class _OpNamespace:\n    norm = 1\n\n\n_C = _OpNamespace()\n"
    world = release(ORDER, **{"vllm/ops.py": ops})
    test = "from vllm.ops import _C\ndef test_kernel():\n    assert _C.{}\n"
    world.commit("Test a kernel", {"tests/test_kernel.py": test.format("norm")})
    assert run(world)[0].passed
    world.commit("Test another", {"tests/test_kernel.py": test.format("gemm")})
    report, _ = run(world)
    assert not report.passed and failed(report) == []
    assert "a kernel that this build lacks" in report.steps[-1].cases[0].detail


def test_a_parsers_test_gets_its_markers_as_tokens(release):
    parser = 'START, END = "<call>", f"</call{suffix}>"\n'
    test = READS_TOKENIZER.replace("gpt2/", "maker--model/").replace('"gpt2"', '"maker/model"')
    in_config = test.replace("tokenizer.json", "tokenizer_config.json").replace("_it(", "_config(")
    test = test.replace('["model"]', '["added_tokens"][0]["content"]').format(["</call>"])
    table = '["added_tokens_decoder"]["2"]["content"]'
    test += in_config.replace('["model"]', table).format(["<call>"])
    world = release(ORDER, **{"vllm/tool_parser.py": parser})
    tokenizer = {"model": {"vocab": {"a": 0}}, "added_tokens": []}
    write(world.model, {"tokenizer.json": json.dumps(tokenizer)})
    write(world.model, {"tokenizer_config.json": '{"added_tokens_decoder": {}}'})
    world.commit("Test it", {"tests/test_tool_parser.py": test})
    assert run(world)[0].passed


def test_a_multimodal_stand_in_has_the_placeholder_that_its_config_names(serving, tmp_path):
    tree = Git.init(tmp_path / "tree")
    registry = '{"Seeing": _HfExamplesInfo("maker/eye"), "Reading": _HfExamplesInfo("maker/text")}'
    commit(tree.path, "Release", {"tests/models/registry.py": registry})
    library = {
        "auto/modeling_auto.py": '[("eye", "Seeing"), ("text", "Reading")]',
        "eye/processing_eye.py": 'self.image_token = "<|picture|>"',
    }
    write(tmp_path / "site/transformers/models", library)
    write(serving.model, {"tokenizer.json": '{"model": {"vocab": {"a": 0}}, "added_tokens": []}'})
    real = {"maker/real": serving.model}
    hub = stand_ins.hub(tree, [tmp_path / "site"], lambda: real, settings_of(serving.project))

    def read(model, name):
        (path,) = hub.glob(f"models--maker--{model}/snapshots/*/{name}")
        return json.loads(path.read_text())

    (token,) = read("eye", "tokenizer.json")["added_tokens"]
    assert token["content"] == "<|picture|>"
    assert read("eye", "config.json")["image_token_id"] == token["id"] == 1
    assert read("text", "tokenizer.json")["added_tokens"] == []


def test_a_socket_that_a_test_leaves_open_does_not_hold_up_the_next(release):
    waits = "import time\nclass Context:\n    def __del__(self):\n        time.sleep(600)\n"
    test = "import time, zmq\ndef test_it():\n    time.sleep = waited.append\n    zmq.Context()\n"
    test += "    assert not waited\nwaited = []\n"
    world = release(ORDER, **{"zmq.py": waits})
    world.commit("Test it", {"tests/test_sockets.py": test})
    assert run(world)[0].passed


def test_a_new_test_that_a_stand_in_fails_as_it_does_old_ones_is_no_failure_and_no_pass(release):
    tests = """import os
from pathlib import Path
def load(needs):
    if not os.environ.get("HF_HUB_OFFLINE"):
        raise ConnectionError
    (config,) = Path(os.environ["HF_HUB_CACHE"]).glob("models--gpt2/*/*/config.json")  # "gpt2"
    assert needs in config.read_text()
def test_old():
    load("vision")
"""
    world = release(ORDER, **{"tests/test_model.py": tests})

    def with_test(body):
        world.commit("Test", {"tests/test_model.py": f"{tests}def test_new():\n    {body}\n"})
        report, _ = run(world)
        return report.passed, failed(report)

    assert with_test("load('')") == (True, [])
    assert with_test("load('vision')") == (False, [])
    assert with_test("assert load('')") == (False, [("test_new", 0)])
