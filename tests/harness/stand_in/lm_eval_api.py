"""A fake of the part of lm_eval that the harness's driver calls, for the `recall` task."""

import hashlib
import json
import urllib.request
from pathlib import Path
from types import SimpleNamespace


class LocalCompletionsAPI:
    def __init__(self, base_url, **_options):
        self.base_url = base_url


class Session:
    """In place of `requests`, from which the driver gets the served model."""

    def get(self, _url):
        return SimpleNamespace(json=lambda: {"data": [{"id": "model", "max_model_len": 2048}]})


class Task:
    OUTPUT_TYPE = "generate_until"
    _filters = ()
    doc_to_text = doc_to_target = dump_config = aggregation = dict

    def __init__(self, rows):
        self.eval_docs, self.dataset = rows, {}


class TaskManager:
    def __init__(self, include_path, **_options):
        self.all_tasks = self.all_subtasks = [p.stem for p in Path(include_path).glob("*.yaml")]
        lines = Path(include_path, "test.jsonl").read_text().splitlines()
        self.task = Task(list(map(json.loads, lines)))

    def load(self, names):
        return {"tasks": dict.fromkeys(names, self.task), "groups": {}}


class EvaluationTracker:
    def __init__(self, output_path):
        self.folder, self.general_config_tracker = Path(output_path, "model"), SimpleNamespace()

    def save_results_aggregated(self, **_results):
        self.folder.mkdir(exist_ok=True)

    def save_results_samples(self, task_name, samples):
        text = "".join(json.dumps(sample) + "\n" for sample in samples)
        (self.folder / f"samples_{task_name}_0.jsonl").write_text(text)


def _sample(url, number, row):
    body = json.dumps({"prompt": row["story"], "max_tokens": 1, "temperature": 0})
    with urllib.request.urlopen(url, body.encode()) as response:
        answer = json.load(response)["choices"][0]["text"].strip()
    return {
        "doc_id": number,
        "prompt_hash": hashlib.sha256(row["story"].encode()).hexdigest(),
        "target_hash": row["answer"],
        "arguments": {"gen_args_0": {"arg_0": row["story"]}},
        "filter": "first-word",
        "filtered_resps": [answer],
        "exact_match": float(answer == row["answer"]),
    }


def simple_evaluate(model, tasks, task_manager, **_options):
    rows = enumerate(task_manager.task.eval_docs)
    return {"samples": {tasks[0]: [_sample(model.base_url, n, row) for n, row in rows]}}


simple_parse_args_string = None
