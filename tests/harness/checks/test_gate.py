import json

import pytest
from vllm_series.accuracy import gate  # The released functions, which take plain answers.
from vllm_series.run.models import SMALL

from vllm_series.checks.accuracy import lm_eval, recall, stats, tasks, thresholds
from vllm_series.system.errors import SeriesError
from world import ROOT, write

KNOWN = thresholds.load(ROOT / "ci/thresholds.toml")
QWEN = "Qwen/Qwen2-1.5B-Instruct"


def answers(right, samples):
    return {f"{n} prompt target": n < right for n in range(samples)}


def judge(base, neutral, default, *, model=SMALL, task="recall", samples=400, device="cpu"):
    plan = gate.Plan(model, tasks.Dataset(tasks.TASKS[task], samples, None), stats.Design(), KNOWN)
    patched = {"vllm": answers(neutral, samples), "auto": answers(default, samples)}
    return gate.judge(plan, gate.Runs({"vllm": answers(base, samples)}, patched, device, 1.1))


@pytest.mark.parametrize(
    ("scores", "verdict"),
    [
        ((200, 200, 150), "passed"),
        ((200, 170, 150), "failed"),
        ((200, 220, 150), "failed"),
        ((200, 200, 200), "failed"),
        ((200, 200, 0), "failed"),
    ],
    ids=["as-intended", "harm", "changed", "defaults-are-ignored", "zero"],
)
def test_both_claims_are_gated(scores, verdict):
    assert gate.verdict(judge(*scores)) == verdict


def test_an_uncalibrated_model_with_no_threshold_is_judged_on_harm_alone():
    found = judge(200, 200, 200, model="another")
    assert gate.verdict(found) == "passed"
    assert sum("No absolute threshold matches" in note for note in found.notes) == 2


def test_too_few_samples_is_not_a_pass():
    assert gate.verdict(judge(20, 20, 10, samples=40)) == "inconclusive"


@pytest.mark.parametrize(
    ("default", "verdict"), [(712, "passed"), (660, "failed"), (760, "failed")]
)
def test_upstreams_gsm8k_thresholds(default, verdict):
    found = judge(765, 765, default, model=QWEN, task="gsm8k", samples=1319, device="cuda")
    assert gate.verdict(found) == verdict
    assert sum("taken from upstream" in claim.reason for claim in found.claims) == 2


def test_answers_are_paired_by_document_not_by_order():
    assert lm_eval.pair({"a": True, "b": False}, {"b": True, "a": False}) == (
        [True, False],
        [False, True],
    )
    with pytest.raises(SeriesError, match="same prompts"):
        lm_eval.pair({"0 p t": True}, {"0 q t": True})


def test_recall_is_seeded_and_each_answer_is_in_its_story():
    stories = recall.documents()
    assert stories == recall.documents()
    assert len({row["story"] for row in stories}) == len(stories) == 3072
    assert all(f"in the {row['answer']}." in row["story"] for row in stories)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_data_as_people_save_it(tmp_path, encoding):
    rows = [{"text": "un café\u2028noir"}, {"text": "two words"}]
    lines = [json.dumps(row | {"id": 1}, ensure_ascii=False) for row in rows]
    write(tmp_path, {"lambada/test.jsonl": "\r\n\r\n".join(lines).encode(encoding)})
    assert tasks.load("lambada", tmp_path, None).rows == {"test": rows}
    assert tasks.load("lambada", tmp_path / "lambada", None).rows == {"test": rows}


@pytest.mark.parametrize(
    ("text", "reason"),
    [('{"text": "a b"}\n{', "line 2: not JSON"), ("[1]", "line 1: no text"), ("\n", "no rows")],
)
def test_bad_data_names_the_line(tmp_path, text, reason):
    write(tmp_path, {"test.jsonl": text})
    with pytest.raises(SeriesError, match=reason):
        tasks.load("lambada", tmp_path, None)


def test_spaces_after_the_last_word_are_not_the_answer(tmp_path):
    write(tmp_path, {"test.jsonl": '{"text": "two words \\n"}'})
    assert tasks.load("lambada", tmp_path, None).rows == {"test": [{"text": "two words"}]}


def test_without_data_or_a_hub_it_says_how_to_get_them(world):
    output = world.refused("eval", "--task", "gsm8k", status=2, env={"HF_HUB_OFFLINE": "1"})
    assert "--data" in output and "openai/gsm8k" in output


def test_a_cached_data_set_needs_no_hub(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path))
    (tmp_path / "openai___gsm8k").mkdir()
    assert tasks.load("gsm8k", None, None).rows is None
