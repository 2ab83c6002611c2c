"""One run of the real lm_eval against a server, and its answers document by document."""

import json
import os
import time
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from vllm_series.checks.accuracy import tasks
from vllm_series.runtime import environment
from vllm_series.runtime.server import MODEL_NAME, Server
from vllm_series.system import files, process
from vllm_series.system.errors import SeriesError

# Whether each document was answered rightly, keyed by its number, prompt hash and target hash.
Answers = dict[str, bool]

CONTEXT = 2048

_CONCURRENCY = 64

# `python -m lm_eval`, less the ten seconds in which it reads thousands of tasks that are not ours.
_MAIN = """
import functools, runpy, lm_eval.tasks
if manager := getattr(lm_eval.tasks, "TaskManager", None):
    manager.__init__ = functools.partialmethod(manager.__init__, include_defaults=False)
runpy.run_module("lm_eval", run_name="__main__")
"""


class Sample(Struct, frozen=True):
    """One document: whether it was answered rightly, the answer, and the end of its prompt."""

    right: bool
    answer: str = ""
    prompt: str = ""


def rights(samples: Mapping[str, Sample]) -> Answers:
    return {key: sample.right for key, sample in samples.items()}


def run(env: Path, server: Server, dataset: tasks.Dataset, folder: Path) -> Answers:
    return rights(evaluate(env, server, dataset, folder))


def variables(env: Path, dataset: tasks.Dataset) -> dict[str, str]:
    environ = environment.activated(env) | environment.without_proxy(os.environ)
    environ["OPENAI_API_KEY"] = "none"
    if dataset.rows is not None:
        environ |= {"HF_DATASETS_OFFLINE": "1", "HF_HUB_OFFLINE": "1"}
    return environ


def evaluate(
    env: Path,
    server: Server,
    dataset: tasks.Dataset,
    folder: Path,
    *,
    regrouped: bool = False,
    python: str | None = None,
) -> dict[str, Sample]:
    """Run lm_eval, whose logs stay in `folder`. `regrouped` gives the server other batches."""
    log = folder / "lm_eval.log"
    model_args = {
        "model": MODEL_NAME,
        "base_url": f"{server.url}/v1/completions",
        "tokenizer_backend": "None",
        "tokenized_requests": False,
        "max_length": CONTEXT,
        "num_concurrent": _CONCURRENCY // (3 if regrouped else 1),
        "max_retries": 1,
        "timeout": 3600,
    }
    with files.scratch(folder / "task") as task_folder:
        builtin = next(env.glob("lib/python*/site-packages/lm_eval/tasks"))
        name = tasks.write(dataset, task_folder, builtin)
        command: list[str | Path] = [
            *(python or env / "bin" / "python", "-c", _MAIN, "--model", "local-completions"),
            *("--model_args", ",".join(f"{key}={value}" for key, value in model_args.items())),
            *("--tasks", name, "--include_path", task_folder),
            *("--log_samples", "--output_path", folder),
            *(("--limit", str(dataset.limit)) if dataset.limit else ()),
        ]
        with process.spawn(command, log, cwd=folder, env=variables(env, dataset)) as child:
            while child.poll() is None:
                server.require_alive()
                time.sleep(0.2)
    server.require_alive()
    logs = sorted(folder.glob(f"*/samples_{name}_*.jsonl"))
    if child.returncode or not logs:
        output = process.read_log(log)
        raise process.CommandError(["lm_eval"], child.returncode, output, f"See {log}")
    return _samples(logs[-1], dataset.task.filter)


def _samples(log: Path, wanted_filter: str) -> dict[str, Sample]:
    with log.open(encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    samples = {
        f"{row['doc_id']} {row['prompt_hash']} {row['target_hash']}": Sample(
            bool(row["exact_match"]),
            "".join(map(str, row.get("filtered_resps", []))),
            row.get("arguments", {}).get("gen_args_0", {}).get("arg_0", "")[-500:],
        )
        for row in rows
        if row["filter"] == wanted_filter
    }
    if not samples:
        raise SeriesError(f"lm_eval scored no document in {log}")
    return samples


def read(log: Path, wanted_filter: str) -> Answers:
    return rights(_samples(log, wanted_filter))


def pair(before: Answers, after: Answers) -> tuple[list[bool], list[bool]]:
    if unpaired := before.keys() ^ after.keys():
        raise SeriesError(
            f"the two runs did not see the same prompts and targets ({len(unpaired)} differ)",
            "Their scores cannot be compared. Did the data change between them?",
        )
    return list(before.values()), [after[document] for document in before]
