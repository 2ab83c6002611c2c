"""Tasks of one's own and upstream's form of file, with the real lm_eval and a stand-in server."""

import json

import pytest

from vllm_series import Options
from vllm_series.checks import pipeline
from vllm_series.checks.accuracy.servers import RequestSet, ServerJob
from vllm_series.checks.accuracy.step import GateRun
from vllm_series.engine.report.results import Status, Step
from vllm_series.engine.step import StepSpec
from vllm_series.system.errors import SeriesError, UsageError
from world import ROOT, write

CHOICES = """task: choices
dataset_path: someone/choices
test_split: test
output_type: multiple_choice
doc_to_text: "{{text}}"
doc_to_choice: [a, b]
doc_to_target: 0
metric_list: [{metric: acc}]
"""
WHOLE_TEXTS = """task: texts
dataset_path: someone/choices
test_split: test
output_type: loglikelihood_rolling
doc_to_text: ""
doc_to_target: "{{text}}"
metric_list: [{metric: word_perplexity}]
"""
FILE = """model_name: {model}
tasks: [{{name: choices, metrics: [{{name: "{metric}", value: {value}}}]}}]
limit: 20
num_fewshot: 0
env_vars: {{FROM_THE_FILE: 1}}
"""


@pytest.fixture
def own(real_downloads, serving, tmp_path, monkeypatch):
    """The options that name the tasks and their data."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "datasets"))
    write(serving.pin, {"eval.lock": (ROOT / "patches/0.36.0/eval.lock").read_text()})
    rows = "".join(json.dumps({"text": f"Text {number}"}) + "\n" for number in range(150))
    tasks = {"tasks/choices.yaml": CHOICES, "tasks/texts.yaml": WHOLE_TEXTS}
    write(tmp_path, {**tasks, "data/choices/test.jsonl": rows})
    return {"include_path": tmp_path / "tasks", "data": tmp_path / "data", "limit": None}


def config(serving, tmp_path, metric="acc,none", value=1):
    write(tmp_path, {"own.yaml": FILE.format(model=serving.model, metric=metric, value=value)})
    return tmp_path / "own.yaml"


def test_tasks_scored_by_log_likelihood_are_paired_by_document(serving, own):
    step = serving.gate(task="choices,texts", **own)
    same, harm = step.accuracy.claims
    assert step.status == Status.PASSED and "0 of 300 lm_eval answers changed" in same.reason
    assert "Documents are paired by acc, word_perplexity." in step.accuracy.notes

    serving.plant("-SCALE * (1 +", "-SCALE * (2 +")  # The gate's own prompts do not show it.
    same, harm = serving.gate(task="choices,texts", **own).accuracy.claims
    assert same.verdict == Status.FAILED and same.difference.where == "lm_eval document choices/0"
    assert harm.verdict == Status.FAILED and harm.paired.lost == 150


def test_a_file_sets_the_server_and_a_miss_says_what_the_release_scores(serving, own, tmp_path):
    serving.plant("import math", "import math, os\n\nos.environ['FROM_THE_FILE']")
    assert serving.gate(config=config(serving, tmp_path, value=0.01), **own).status == "passed"
    log = serving.work / "report/logs/accuracy/patched/server.log"
    assert "--max-model-len=999" in log.read_text()

    step = serving.gate(config=config(serving, tmp_path), **own)
    miss = step.accuracy.claims[-1]
    assert step.status == Status.FAILED and miss.name == "choices acc,none"
    assert "at least 1 less 10%; the unpatched release misses it too" in miss.reason


def test_what_cannot_run_is_refused_before_any_server_starts(serving, own, tmp_path):
    with pytest.raises(UsageError, match="no task 'choises'; it has choices"):
        serving.gate(task="choises", **own)
    with pytest.raises(UsageError, match="cannot load the data set someone/choices"):
        serving.gate(task="choices", **own | {"data": None})
    with pytest.raises(SeriesError, match="has no metric 'f1,none'") as raised:
        serving.gate(config=config(serving, tmp_path, metric="f1,none"), **own)
    assert "acc,none" in raised.value.hint
    assert not (serving.work / "report").exists()


def test_options_that_do_not_go_together(serving, tmp_path):
    output = serving.refused("eval", "--config", config(serving, tmp_path), "--limit=5", status=2)
    assert "--limit does not go with --config" in output
    assert "needs --task" in serving.refused("check", "--include-path", tmp_path, status=2)


LONG_REPLIES = """task: stories
dataset_path: someone/choices
test_split: test
output_type: generate_until
doc_to_text: "{{text}}"
doc_to_target: x
generation_kwargs: {until: [one, two, three, four, " "], max_gen_toks: 2500, temperature: 0}
metric_list: [{metric: exact_match}]
"""


def test_a_task_gets_its_context_and_all_its_stop_strings_or_is_refused(serving, own, tmp_path):
    rows = (tmp_path / "data/choices/test.jsonl").read_text()
    write(tmp_path, {"tasks/stories.yaml": LONG_REPLIES, "data/stories/test.jsonl": rows})
    write(serving.model, {"config.json": '{"max_position_embeddings": 2048}'})
    with pytest.raises(UsageError, match=r"asks for 2500 tokens, and the context .* is 2048"):
        serving.gate(task="stories", **own)
    assert not (serving.work / "report").exists()

    write(serving.model, {"config.json": '{"max_position_embeddings": 8192}'})
    serving.plant('"max_model_len": 2048', '"max_model_len": OPTIONS.max_model_len')
    serving.plant(
        "    tokens = list(", '    assert len(request.get("stop", ())) < 5\n    tokens = list('
    )
    serving.plant('range(request.get("max_tokens", 16))', 'range(min(request["max_tokens"], 3))')
    with pipeline.begin(serving.project, Options(task="stories", **own | {"limit": 2})) as made:
        gate_run = GateRun(made.plans()[0], pipeline.DEFAULT_ENGINE)

        def score(run, logs):
            job = ServerJob((), RequestSet.NONE, scored=True)
            found = gate_run.servers(run, logs)[0].run(run.patched, job, "patched")
            return Step(status=Status.PASSED, detail=repr(found.scores[0].samples))

        step = made.run([StepSpec("score", score)]).steps[-1]
    assert step.detail.count("answer=''") == 2, step.detail  # Cut at the fifth stop string.
    log = (serving.work / "report/logs/score/patched/server.log").read_text()
    assert "--max-model-len 2503" in log
