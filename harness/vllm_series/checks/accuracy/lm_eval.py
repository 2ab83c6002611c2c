"""One run of the real lm_eval against a server, and its answers document by document."""

import json
import time
from pathlib import Path

from vllm_series.checks.accuracy import tasks
from vllm_series.runtime import environment
from vllm_series.runtime.server import HOST, MODEL_NAME, Server
from vllm_series.system import files, process
from vllm_series.system.errors import SeriesError

# Whether each document was answered rightly, keyed by its number, prompt hash and target hash.
Answers = dict[str, bool]

CONTEXT = 2048

_CONCURRENCY = 64


def run(env: Path, server: Server, dataset: tasks.Dataset, folder: Path) -> Answers:
    """Evaluate with per-sample logs, which stay in `folder`."""
    log = folder / "lm_eval.log"
    model_args = {
        "model": MODEL_NAME,
        "base_url": f"{server.url}/v1/completions",
        "tokenizer_backend": "None",
        "tokenized_requests": False,
        "max_length": CONTEXT,
        "num_concurrent": _CONCURRENCY,
        "max_retries": 1,
        "timeout": 3600,
    }
    environ = environment.activated(env) | {"no_proxy": HOST, "OPENAI_API_KEY": "none"}
    if dataset.rows is not None:
        environ |= {"HF_DATASETS_OFFLINE": "1", "HF_HUB_OFFLINE": "1"}
    with files.scratch(folder / "task") as task_folder:
        builtin = next(env.glob("lib/python*/site-packages/lm_eval/tasks"))
        name = tasks.write(dataset, task_folder, builtin)
        command: list[str | Path] = [
            *(env / "bin" / "python", "-m", "lm_eval", "--model", "local-completions"),
            *("--model_args", ",".join(f"{key}={value}" for key, value in model_args.items())),
            *("--tasks", name, "--include_path", task_folder),
            *("--log_samples", "--output_path", folder),
            *(("--limit", str(dataset.limit)) if dataset.limit else ()),
        ]
        with process.spawn(command, log, cwd=folder, env=environ) as child:
            while child.poll() is None:
                server.require_alive()
                time.sleep(0.2)
    server.require_alive()
    logs = sorted(folder.glob(f"*/samples_{name}_*.jsonl"))
    if child.returncode or not logs:
        output = process.read_log(log)
        raise process.CommandError(command[:3], child.returncode, output, f"See {log}")
    return read(logs[-1], dataset.task.filter)


def read(log: Path, wanted_filter: str) -> Answers:
    with log.open(encoding="utf-8") as lines:
        samples = [json.loads(line) for line in lines]
    answers = {
        f"{sample['doc_id']} {sample['prompt_hash']} {sample['target_hash']}": bool(
            sample["exact_match"]
        )
        for sample in samples
        if sample["filter"] == wanted_filter
    }
    if not answers:
        raise SeriesError(f"lm_eval scored no document in {log}")
    return answers


def pair(before: Answers, after: Answers) -> tuple[list[bool], list[bool]]:
    if unpaired := before.keys() ^ after.keys():
        raise SeriesError(
            f"the two runs did not see the same prompts and targets ({len(unpaired)} differ)",
            "Their scores cannot be compared. Did the data change between them?",
        )
    return list(before.values()), [after[document] for document in before]
