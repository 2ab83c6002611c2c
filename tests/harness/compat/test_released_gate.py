"""The first release's gate functions, which take plain answers."""

import pytest
from vllm_series.accuracy import gate, lm_eval, stats, tasks, thresholds
from vllm_series.run.models import SMALL


def answers(right):
    return {f"{n} prompt target": n < right for n in range(400)}


@pytest.mark.parametrize(
    ("neutral", "default", "verdict"),
    [(200, 150, "passed"), (170, 150, "failed"), (220, 150, "failed"), (200, 200, "failed")],
)
def test_judge(neutral, default, verdict):
    known = thresholds.Thresholds(1, calibrated=[thresholds.Calibrated(SMALL, "recall")])
    plan = gate.Plan(SMALL, tasks.Dataset(tasks.TASKS["recall"], 400, None), stats.Design(), known)
    patched = {"vllm": answers(neutral), "auto": answers(default)}
    runs = gate.Runs({"vllm": answers(200)}, patched, "cpu", 1.1)
    assert gate.verdict(gate.judge(plan, runs)) == verdict


def test_answers_are_paired_by_document_not_by_order():
    paired = lm_eval.pair({"a": True, "b": False}, {"b": True, "a": False})
    assert paired == ([True, False], [False, True])
