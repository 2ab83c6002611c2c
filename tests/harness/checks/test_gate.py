import json

import pytest

from vllm_series.checks.accuracy import recall, samples, scoring, stats, tasks, thresholds
from vllm_series.checks.accuracy.plan import Plan
from vllm_series.checks.accuracy.result import Claim
from vllm_series.checks.accuracy.samples import Sample, Scores
from vllm_series.engine.report.results import overall
from vllm_series.pins.pin import Pin
from vllm_series.pins.project import shipped_defaults
from vllm_series.system.errors import SeriesError
from world import ROOT, write

KNOWN = thresholds.load(ROOT / "ci/thresholds.toml")
SMALL = shipped_defaults().model
QWEN = "Qwen/Qwen2-1.5B-Instruct"


def answers(right, count):
    return Scores({f"{n} p t": Sample(n < right, score=float(n < right)) for n in range(count)})


def judge(base, neutral, default, *, model=SMALL, task="recall", samples=400, device="cpu"):
    """Return what the shipped pin's comparisons make of these numbers of right answers."""
    plan = Plan(model, tasks.Dataset(tasks.TASKS[task], samples, None), stats.Design(), KNOWN)
    scorer = scoring.Scoring(plan, device, 1.1)
    (only,) = scoring.rounds(plan, noisy=False)
    comparisons = Pin.load(ROOT / "patches/0.35.0").gate.compare
    sides = [(base, neutral), (default, default), (base, default)]
    found = []
    for comparison, rights in zip(comparisons, sides, strict=True):
        before, after = (answers(right, samples) for right in rights)
        found += scorer.paired_claims(comparison, before, after, only)
        found += scorer.absolute_claims(comparison, before, after)
    return found


def verdict_of(found):
    return overall(item.verdict for item in found if isinstance(item, Claim) and item.gated)


@pytest.mark.parametrize(
    ("scores", "verdict"),
    [
        ((200, 200, 150), "passed"),
        ((200, 170, 150), "failed"),
        ((200, 200, 200), "failed"),
        ((200, 200, 0), "failed"),
    ],
    ids=["as-intended", "harm", "defaults-are-ignored", "zero"],
)
def test_both_claims_are_gated(scores, verdict):
    assert verdict_of(judge(*scores)) == verdict


def test_an_uncalibrated_model_with_no_threshold_is_judged_on_harm_alone():
    found = judge(200, 200, 200, model="another")
    assert verdict_of(found) == "passed"
    assert sum("No absolute threshold matches" in note for note in map(str, found)) == 2


def test_too_few_samples_is_not_a_pass():
    assert verdict_of(judge(20, 20, 10, samples=40)) == "inconclusive"


@pytest.mark.parametrize(
    ("default", "verdict"), [(712, "passed"), (660, "failed"), (760, "failed")]
)
def test_upstreams_gsm8k_thresholds(default, verdict):
    found = judge(765, 765, default, model=QWEN, task="gsm8k", samples=1319, device="cuda")
    assert verdict_of(found) == verdict
    assert sum("taken from upstream" in claim.reason for claim in found) == 2


def test_a_missed_threshold_says_whether_the_release_misses_too():
    def miss(base):
        return judge(base, 700, 712, model=QWEN, task="gsm8k", samples=1319, device="cuda")[1]

    assert "the unpatched release meets it, with 0.580" in miss(765).reason
    assert "the unpatched release misses it too, with 0.531" in miss(700).reason


def test_runs_of_other_documents_are_refused():
    samples.require_same_documents({"a": 1, "b": 0}, {"b": 1, "a": 0})
    with pytest.raises(SeriesError, match="same prompts"):
        samples.require_same_documents({"0 p t": True}, {"0 q t": True})


def test_the_rounds_share_alpha_and_stop_at_the_end_of_the_data():
    def rounds(limit, *, noisy=True):
        plan = Plan(SMALL, tasks.load("recall", None, limit), stats.Design(), KNOWN)
        return scoring.rounds(plan, noisy=noisy)

    assert [this.limit for this in rounds(300, noisy=False)] == [None]
    assert [this.limit for this in rounds(300)] == [None, 900, 2700]
    assert [this.limit for this in rounds(2000)] == [None, 3072]
    for limit in (300, 2000, 3072):
        assert sum(this.significance for this in rounds(limit)) == pytest.approx(0.05)
        assert sum(this.design.alpha / 2 for this in rounds(limit)) <= 0.05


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
