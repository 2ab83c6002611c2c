"""`check` passes on a stand-in vLLM. Then each step is broken in turn, and every output says so."""

import shutil
import time
from itertools import accumulate

import pytest

import vllm_series
from vllm_series.build import runtime
from vllm_series.checks import pipeline
from vllm_series.checks.live.step import LiveStep
from vllm_series.engine.report.results import Status
from vllm_series.engine.step import StepSpec
from vllm_series.system import process
from world import write

QUICK = ("--compare=0", "--limit=150")
STEPS = ["apply", "static", "build", "upstream tests", "unit tests", "live tests"]
STEPS += ["API replies", "accuracy"]
# The stand-in has no schema, and none of its tests bears on its server.
NOTHING_TO_DO = ["upstream tests", "API replies"]


def statuses(report):
    return {step.name: step.status for step in report.steps}


def test_an_empty_series_passes_with_the_shipped_smoke_test(serving):
    shutil.rmtree(serving.root / "tests")
    serving.replace(serving.toml, "test_limit.py", "test_smoke.py")
    output = serving.ok("check")
    assert (
        "PASSED: vLLM 1.0 cpu" in output
        and "Same outputs with the same arguments: passed" in output
    )
    assert {name: step["status"] for name, step in serving.steps().items()} == dict.fromkeys(
        STEPS, "passed"
    ) | dict.fromkeys(NOTHING_TO_DO, "skipped")
    assert (
        "This covered the static step, 1 unit test, 4 live cases and accuracy on recall" in output
    )
    assert (
        serving.steps()["live tests"]["summary"]
        == "4 passed, 0 failed (unpatched: 4 passed, 0 failed)"
    )
    assert serving.report()["passed"] and serving.junit_failures() == set()


def break_apply(world):
    write(world.pin, {"0001-x.patch": "not a patch"})


def break_static(world):
    world.plant("SCALE = 1.0", "SCALE = ONE")


def break_build(world):
    write(world.pin, {"cpu.lock": f"pluggy==1.5.0 --hash=sha256:{'0' * 64}\n"})


def break_unit(world):
    write(world.checkout, {"tests/test_mine.py": "def test_mine():\n    assert not 'mine'\n"})


def break_live(world):
    world.plant('request.get("max_tokens", 16)', 'request.get("max_tokens", 15)')


def break_gate(world):
    world.plant("SCALE = 1.0", "SCALE = 1.05")


@pytest.mark.parametrize(
    ("step", "fault"),
    [
        ("apply", break_apply),
        ("static", break_static),
        ("build", break_build),
        ("unit tests", break_unit),
        ("live tests", break_live),
        ("accuracy", break_gate),
    ],
)
def test_one_broken_step_fails_the_run_in_every_output(serving, step, fault):
    fault(serving)
    assert "FAILED: vLLM 1.0" in serving.refused("check", *QUICK)
    steps = serving.steps()
    assert [name for name in steps if steps[name]["status"] == "failed"] == [step]
    assert not serving.report()["passed"] and serving.junit_failures() == {step}
    assert "vLLM 1.0: failed</title>" in (serving.work / "report/report.html").read_text()


# It notes when it runs, and lasts long enough for a neighbour to start.
TIMED_TEST = """import time


def test_timed():
    with open({log!r}, "a") as log:
        log.write("+")
        log.flush()
        time.sleep(2)
        log.write("-")
"""


@pytest.mark.skipif(process.parallel_jobs(5) < 2, reason="needs room for two servers")
def test_steps_overlap_within_the_machines_capacity(serving, monkeypatch):
    monkeypatch.setattr(runtime, "_MOST_SERVERS", 2)
    log = serving.root / "running"
    test = TIMED_TEST.format(log=str(log))
    serving.commit("Mine", {"tests/test_a.py": test, "tests/test_b.py": test})
    write(serving.root, {"tests/live/test_a.py": test, "tests/live/test_b.py": test})
    started = time.monotonic()
    report = serving.check()
    assert report.passed and [step.name for step in report.steps] == STEPS
    assert sum(step.seconds for step in report.steps) > time.monotonic() - started
    at_once = list(accumulate(1 if mark == "+" else -1 for mark in log.read_text()))
    assert len(at_once) == 8 and max(at_once) <= 2


def test_a_new_step_is_timed_saved_and_reported_like_any_other(serving):
    outcomes = [Status.NOT_RUN, Status.PASSED, Status.FAILED]
    mine = StepSpec(
        "mine", lambda *_: vllm_series.Step(status=outcomes.pop(0)), inputs=lambda *_: []
    )

    def run():
        with pipeline.begin(serving.project, vllm_series.Options()) as steps:
            return steps.run([mine])

    assert not run().passed and serving.junit_failures() == {"mine"}
    assert run().passed
    assert run().steps[-1].reused and outcomes == [Status.FAILED]


def test_too_few_documents_is_no_pass(serving):
    assert "accuracy inconclusive" in serving.refused("eval", "--limit=10")
    assert serving.junit_failures() == {"accuracy"}


def test_a_patchs_own_test_that_skips_is_no_pass_until_the_pin_lists_it(serving):
    test = "import pytest\n\n\ndef test_mine():\n    pytest.skip('no card')\n"
    serving.commit("Mine", {"tests/test_mine.py": test})
    assert statuses(serving.check())["unit tests"] == Status.INCONCLUSIVE
    serving.replace(serving.toml, "[unit]\n", '[unit]\ngpu = ["tests/test_mine.py"]\n')
    assert serving.check().passed


@pytest.mark.parametrize(
    "command", [("check",), ("eval",), ("prove",), ("wheel",), ("pr", "--patch=1")]
)
def test_there_is_no_verdict_on_an_older_series(series, command):
    write(series.checkout, {"stray.txt": "x"})
    series.patch(2).unlink()
    output = series.refused(*command)
    assert "has changed" in output and "stray.txt" in output and "PASSED" not in output


@pytest.mark.parametrize("servers", [1, 2])
def test_a_test_that_edits_its_own_tree_is_no_pass_and_is_not_saved(serving, monkeypatch, servers):
    monkeypatch.setattr(runtime, "_MOST_SERVERS", servers)
    test = (
        "from pathlib import Path\n\n\ndef test_x():\n    Path('docs/guide.md').write_text('x')\n"
    )
    serving.commit("Mine", {"tests/test_x.py": test})
    report = serving.check()
    assert not report.passed and "docs/guide.md changed during" in report.steps[-1].summary
    assert not serving.git("status", "--porcelain")
    reused = {step.name for step in serving.check().steps if step.reused}
    # A step that ends before the edit is rightly saved. Side by side, any other step can.
    assert "unit tests" not in reused
    if servers == 1:
        assert reused == {"static", "upstream tests"}


def test_an_edited_base_is_not_taken_for_the_release(serving):
    break_gate(serving)
    serving.ok("run", "--base", "--", "true")
    serving.replace(serving.work / "base/vllm/server.py", "SCALE = 1.0", "SCALE = 1.05")
    assert serving.gate().status == Status.FAILED
    assert "1.05" in next(serving.work.glob("backups/base-*/vllm/server.py")).read_text()


def test_the_python_api(serving):
    project = vllm_series.Project.open(str(serving.root))
    assert vllm_series.apply(project) == serving.checkout
    with vllm_series.serve(project, args=["--max-model-len", "7"]) as server:
        assert server.healthy() and server.url.startswith("http://127.0.0.1:")
        assert "--max-model-len 7" in server.log.read_text()
    assert not server.healthy()
    with pytest.raises(vllm_series.SeriesError, match="--limit must be"):
        vllm_series.check(project, limit=0)
    with pytest.raises(vllm_series.SeriesError, match="--margin in"):
        vllm_series.check(project, alpha=0.05, power=0.8, margin=2)
    break_apply(serving)
    assert not vllm_series.check(project).passed
    assert all(hasattr(vllm_series, name) for name in vllm_series.__all__)


def test_the_report_has_a_row_for_each_patch_with_failures_first(serving):
    serving.change_limit(trailers="Upstream-Status: Submitted [url]\nLive-Cases: test_limit.py")
    assert serving.check(compare=True).passed
    before = serving.report()
    serving.ok("prove")
    assert serving.report() == before
    serving.check(compare=True)
    (row,) = serving.report()["patches"]
    assert (row["purpose"], row["upstream"]) == ("It was too high.", "Submitted [url]")
    outcomes = [
        [c["outcome"] for c in row[k]] for k in ("tests_before", "tests", "live_before", "live")
    ]
    assert outcomes == [["failed"], ["passed"], ["passed"], ["passed"]]

    serving.commit("Break <it>", {"tests/test_new.py": "def test_new():\n    assert int('0')\n"})
    serving.ok("export")
    serving.check()
    page = (serving.work / "report/report.html").read_text()
    assert page.index("Break &lt;it&gt;") < page.index("Lower the limit")


def test_a_live_test_of_ones_own_gets_the_shipped_fixtures_and_is_run(serving):
    shutil.rmtree(serving.root / "tests/live")
    serving.replace(serving.toml, 'cases = ["test_limit.py"]', "cases = []")
    test = (
        "import pytest\nfrom setups import Setup\n\n\n@pytest.mark.server(Setup('mine'))\n"
        "def test_mine(vllm, two):\n"
        "    assert vllm.ask('completion', max_tokens=two).usage.completion_tokens == 2\n"
    )
    fixture = "import pytest\n\n\n@pytest.fixture\ndef two():\n    return 2\n"
    write(serving.root, {"tests/live/test_mine.py": test, "tests/live/conftest.py": fixture})
    assert serving.check().passed
    assert [case["id"] for case in serving.steps()["live tests"]["cases"]] == [
        "test_mine.py::test_mine"
    ]


def test_a_copy_of_the_suite_keeps_its_fixtures_and_newer_cases_get_ours(serving):
    test = "def test_limit(request):\n"
    test += "    assert not request.config.pluginmanager.has_plugin('shipped_fixtures')\n"
    copy = {"pytest.ini": "", "conftest.py": "", "client.py": "", "test_limit.py": test}
    write(serving.root / "tests/live", copy)
    serving.replace(serving.toml, '["test_limit.py"]', '["test_limit.py", "test_smoke.py"]')
    live = serving.check().first(LiveStep)
    assert live.status == "passed"
    assert {case.id.partition("::")[0] for case in live.cases} == {"test_limit.py", "test_smoke.py"}

    write(serving.root, {"tests/live/conftest.py": "from vllm_series.runtime import server\n"})
    output = serving.refused("check", status=2)
    assert "copy of an earlier release's live tests" in output and "keep your own tests" in output


def test_the_api_runs_the_thorough_cases_and_bisects(serving):
    write(serving.root, {"tests/live/test_slow.py": "def test_slow():\n    assert int('1')\n"})
    serving.replace(serving.toml, "[live]\n", '[live]\nthorough = ["test_slow.py"]\n')
    break_gate(serving)
    found = statuses(serving.check(thorough=True, bisect=True))
    assert list(found)[-3:] == ["accuracy", "bisect", "thorough live tests"]
    assert found["thorough live tests"] == Status.PASSED
