import json
from xml.etree import ElementTree

import pytest

from vllm_series.checks.accuracy import stats
from vllm_series.checks.accuracy.result import Accuracy, AccuracyStep, Claim
from vllm_series.checks.pipeline import STEP_KINDS
from vllm_series.checks.unit.step import UnitStep
from vllm_series.engine.report import results, store
from vllm_series.engine.report.results import Case, Report, Step
from world import write

HOSTILE = "<script>alert(1)</script>\x1b[31m\x00"


def test_text_from_tests_and_logs_stays_text(tmp_path):
    paired = stats.compare([True] * 9, [False] * 9, stats.Design())
    accuracy = Accuracy(HOSTILE, "recall", [Claim(HOSTILE, "inconclusive", HOSTILE, paired=paired)])
    case = Case(HOSTILE, "failed", detail=HOSTILE)
    steps = [
        Step("live", "failed", HOSTILE, detail=HOSTILE, cases=[case], unpatched=[case]),
        AccuracyStep("accuracy", "inconclusive", accuracy=accuracy),
    ]
    report = Report(1, "1.0", "now", differences=[HOSTILE], steps=steps)
    store.save(report, tmp_path, STEP_KINDS)

    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page and "<circle" in page
    assert len(ElementTree.parse(tmp_path / "junit.xml").findall(".//failure")) == 2
    assert store.load(tmp_path, STEP_KINDS) == report


@pytest.mark.parametrize(
    ("outcomes", "passes"),
    [
        ([], False),
        (["skipped"], False),
        (["passed", "failed"], False),
        (["passed", "skipped"], True),
    ],
)
def test_a_step_that_ran_no_test_has_failed(outcomes, passes):
    assert results.all_passed([Case("x", outcome) for outcome in outcomes]) is passes


def test_check_reports_each_step_and_works_on_the_checkout_as_it_stands(series):
    write(series.checkout, {"tests/test_mine.py": "def test_mine():\n    assert not 'mine'\n"})
    output = series.refused("check", "--compare=0")
    report = json.loads((series.work / "report/report.json").read_text())
    steps = {step["name"]: (step["status"], step["summary"]) for step in report["steps"]}
    assert steps["unit tests"] == ("failed", "1 passed, 1 failed")
    assert steps["live tests"] == ("failed", "no test ran")
    assert report["differences"] == ["untracked files: tests/test_mine.py"] and not report["passed"]
    assert "FAILED tests/test_mine.py::test_mine" in output


def test_a_test_within_a_named_folder_runs_once(series):
    with series.toml.open("a") as toml:
        toml.write('[unit]\nupstream = ["tests"]\n')
    series.refused("check", "--compare=0")
    cases = store.load(series.work / "report", STEP_KINDS).first(UnitStep).cases
    assert sorted(case.id.partition("::")[2] for case in cases) == ["test_limit", "test_old"]


def test_a_failure_to_apply_is_reported_too(series):
    series.replace(series.patch(1), "third = 3", "third = 33")
    series.refused("check")
    (case,) = ElementTree.parse(series.work / "report/junit.xml").findall(".//testcase")
    assert series.patch(1).name in case.find("failure").text
