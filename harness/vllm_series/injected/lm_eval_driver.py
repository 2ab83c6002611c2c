"""Script: lm_eval_driver.py SPEC [URL]. It loads or runs any of lm_eval's tasks.

With no URL it loads the tasks that the JSON file SPEC names, and writes what they are beside it.
With a URL it also scores that server. It runs in lm_eval's environment, so it can import nothing
of the harness.
"""

from __future__ import annotations

import difflib
import hashlib
import itertools
import json
import math
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import datasets
import lm_eval
import requests
from lm_eval.loggers import EvaluationTracker
from lm_eval.models.openai_completions import LocalCompletionsAPI
from lm_eval.tasks import TaskManager
from lm_eval.utils import simple_parse_args_string

# vLLM's offline engine, which upstream's test uses, takes no defaults from the model's files.
_NO_DEFAULTS = {"top_k": -1, "top_p": 1, "min_p": 0, "repetition_penalty": 1}
# Newer releases refuse a request with more stop strings.
_MOST_STOPS = 4
# lm_eval's own default for a task that sets no `max_gen_toks`.
_REPLY_TOKENS = 256
# The text of a function or an object in a task's settings ends with where it is in memory.
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


class TaskError(Exception):
    """The tasks cannot be run. The message is for the user."""


class MissingDataError(TaskError):
    """A data set could not be loaded."""


class ServedModel(LocalCompletionsAPI):  # type: ignore[misc]
    """A vLLM server, which is also the tokenizer. So lm_eval needs no model files of its own."""

    def __init__(self, url: str, spec: dict[str, Any]) -> None:
        self.url = url
        self.fixed_fields = _NO_DEFAULTS if spec["like_offline"] else {}
        self.session = requests.Session()
        served = self.session.get(f"{url}/v1/models").json()["data"][0]
        super().__init__(
            model=served["id"],
            base_url=f"{url}/v1/completions",
            tokenizer_backend=None,
            max_length=served["max_model_len"],
            num_concurrent=spec["concurrency"],
            max_retries=1,
            timeout=24 * 3600,  # It is for all of a task's requests together.
            add_bos_token=True,
            custom_prefix_token_id=spec["prefix_token"],
        )
        self.tokenizer = None if spec["as_text"] else self
        self.tokenized_requests = not spec["as_text"]

    def _post(self, route: str, **body: Any) -> Any:
        reply = self.session.post(f"{self.url}/{route}", json={"model": self.model, **body})
        if not reply.ok:
            raise TaskError(f"the server refused /{route}: {reply.text}")
        return reply.json()

    def tok_encode(
        self, string: str | Sequence[str], add_special_tokens: bool = True, **_: Any
    ) -> list[Any]:
        if not isinstance(string, str):
            return [self.tok_encode(text, add_special_tokens) for text in string]
        reply = self._post("tokenize", prompt=string, add_special_tokens=add_special_tokens)
        ids = list(reply["tokens"])
        # A chat template may have written the start token already.
        return ids[1:] if ids[:2] == [self.prefix_token_id] * 2 else ids

    def chat_template(self, chat_template: bool | str = False) -> str:
        return ""

    def apply_chat_template(
        self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True
    ) -> str:
        ids = self._post(
            "tokenize",
            messages=chat_history,
            add_generation_prompt=add_generation_prompt,
            continue_final_message=not add_generation_prompt,
        )["tokens"]
        return str(self._post("detokenize", tokens=ids)["prompt"])

    def _create_payload(self, *args: Any, **options: Any) -> dict[str, Any]:
        payload = {**self.fixed_fields, **super()._create_payload(*args, **options)}
        if payload.get("stop"):
            payload["stop"] = payload["stop"][:_MOST_STOPS]
        return payload

    def generate_until(self, requests: list[Any], *args: Any, **options: Any) -> list[str]:
        """Cut each reply at the stop strings that the server was not sent, too."""
        replies = super().generate_until(requests, *args, **options)
        return [
            _cut(reply, request.args[1].get("until") or [])
            for request, reply in zip(requests, replies, strict=True)
        ]


def _cut(text: str, stops: str | list[str]) -> str:
    for stop in filter(None, [stops] if isinstance(stops, str) else stops):
        text = text.partition(stop)[0]
    return text


def _prefer_local_data(spec: dict[str, Any]) -> None:
    """Make the datasets library read a data set from the user's folder, if that has it."""
    load = datasets.load_dataset

    def load_local_first(path: str, name: str | None = None, **options: Any) -> Any:
        names = [spec["folders"].get(path), path.rpartition("/")[2], *spec["names"]]
        folders = [Path(spec["data"], own) for own in names if own and spec["data"]]
        for folder in folders if "data_files" not in options else ():
            if splits := {file.stem: str(file) for file in folder.glob("*.jsonl")}:
                path = "json"
                name = None
                options = {"data_files": splits}
                break
        try:
            return load(path, name, **options)
        except Exception as error:  # Its errors have no common base.
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            source = options.get("data_files") or path
            raise MissingDataError(f"cannot load the data set {source}: {cause}") from None

    datasets.load_dataset = load_local_first


def _manager(spec: dict[str, Any]) -> Any:
    """Reading lm_eval's own thousands of tasks takes seconds, so do that only if it is needed."""
    manager = TaskManager(include_path=spec["include_path"], include_defaults=False)
    if not set(spec["names"]) <= set(manager.all_subtasks):
        manager = TaskManager(include_path=spec["include_path"])
    for name in spec["names"]:
        if name not in manager.all_tasks:
            similar = difflib.get_close_matches(name, manager.all_tasks)
            guess = f"; it has {', '.join(similar)}" if similar else ""
            raise TaskError(f"lm_eval has no task {name!r}{guess}")
    return manager


def _require_runnable(name: str, task: Any) -> None:
    if getattr(task, "UNSAFE_CODE", False):
        raise TaskError(f"the task {name} runs the code that the model writes")
    if getattr(task, "MULTIMODAL", False):
        raise TaskError(f"the task {name} needs images or sound, and the gate sends only text")
    if not len(task.eval_docs):
        raise TaskError(f"the task {name} has no documents")
    task.doc_to_text(task.eval_docs[0])
    task.doc_to_target(task.eval_docs[0])


def _longest_request(spec: dict[str, Any], tasks: dict[str, Any]) -> dict[str, int]:
    """Return the bytes and words of the longest prompt, and the tokens of the longest reply."""
    longest = {"prompt_bytes": 0, "prompt_words": 0, "reply_tokens": 0}
    limit = spec["limit"] if (spec["limit"] or 0) >= 1 else None
    for task in tasks.values():
        if task.OUTPUT_TYPE == "loglikelihood_rolling":  # lm_eval cuts these into windows.
            continue
        shots = spec["options"].get("num_fewshot")
        shots = (task.config.num_fewshot or 0) if shots is None else shots
        task.set_fewshot_seed(seed=1234)
        docs = itertools.islice(task.eval_docs, limit and math.ceil(limit))
        prompts = [str(task.fewshot_context(doc, shots)) for doc in docs]
        found = {"prompt_bytes": max(len(prompt.encode()) for prompt in prompts)}
        if task.OUTPUT_TYPE == "generate_until":
            settings = task.config.generation_kwargs or {}
            more = spec["options"].get("gen_kwargs") or {}
            settings = settings | (
                simple_parse_args_string(more) if isinstance(more, str) else more
            )
            asked = (settings.get(key) for key in ("max_gen_toks", "max_new_tokens", "max_tokens"))
            found["reply_tokens"] = int(next(filter(None, asked), _REPLY_TOKENS))
            found["prompt_words"] = max(len(prompt.split()) for prompt in prompts)
        longest = {key: max(value, found.get(key, 0)) for key, value in longest.items()}
    return longest


def _describe(spec: dict[str, Any], manager: Any) -> dict[str, Any]:
    loaded = manager.load(spec["names"])
    tasks = loaded["tasks"]
    content = hashlib.sha256()
    metrics = {}
    for name, task in tasks.items():
        _require_runnable(name, task)
        metrics[name] = [f"{m},{f.name}" for m in task.aggregation() for f in task._filters]
        content.update(_ADDRESS.sub("", json.dumps(task.dump_config(), default=str)).encode())
        for split in task.dataset.values():
            for row in split:
                content.update(json.dumps(row, default=str).encode())
    for name, group in loaded["groups"].items():
        listed = group.aggregate_metric_list or []
        metrics[name] = [f"{m.metric},{f}" for m in listed for f in m.filter_list or ["none"]]
    return {
        "content": content.hexdigest(),
        "size": max(len(task.eval_docs) for task in tasks.values()),
        "by_likelihood": any(task.OUTPUT_TYPE != "generate_until" for task in tasks.values()),
        "metrics": metrics,
        **(_longest_request(spec, tasks) if spec.get("measure") else {}),
    }


def _score(spec: dict[str, Any], manager: Any, url: str, folder: Path) -> None:
    tracker = EvaluationTracker(output_path=str(folder))
    results = lm_eval.simple_evaluate(
        model=ServedModel(url, spec),
        tasks=spec["names"],
        task_manager=manager,
        evaluation_tracker=tracker,
        limit=spec["limit"],
        bootstrap_iters=0,
        **spec["options"],
    )
    tracker.general_config_tracker.model_name_sanitized = "model"
    samples = results.pop("samples")
    tracker.save_results_aggregated(results=results, samples=samples)
    for name, own in samples.items():
        tracker.save_results_samples(task_name=name, samples=own)


def main(path: Path, url: str | None = None) -> None:
    spec = json.loads(path.read_text())
    _prefer_local_data(spec)
    try:
        manager = _manager(spec)
        found = _describe(spec, manager)
    except Exception as error:  # A task's own file and code can raise anything.
        cause = f"cannot load {', '.join(spec['names'])}: {type(error).__name__}: {error}"
        found = {
            "refusal": str(error) if isinstance(error, TaskError) else cause,
            "lacks_data": isinstance(error, MissingDataError),
        }
    path.with_name("described.json").write_text(json.dumps(found))
    if url and "refusal" not in found:
        _score(spec, manager, url, path.parent)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
