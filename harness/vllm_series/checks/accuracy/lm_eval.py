"""One run of the real lm_eval against a server."""

import os
import time
from pathlib import Path

from vllm_series.checks.accuracy import named, samples, tasks
from vllm_series.checks.accuracy.named import Named
from vllm_series.checks.accuracy.samples import Scores
from vllm_series.runtime import environment
from vllm_series.runtime.server import MODEL_NAME, Server
from vllm_series.system import files, process

CONTEXT = 2048

_CONCURRENCY = 64

# `python -m lm_eval`, less the ten seconds in which it reads thousands of tasks that are not ours.
_MAIN = """
import functools, runpy, lm_eval.tasks
if manager := getattr(lm_eval.tasks, "TaskManager", None):
    manager.__init__ = functools.partialmethod(manager.__init__, include_defaults=False)
runpy.run_module("lm_eval", run_name="__main__")
"""


def variables(env: Path, dataset: tasks.Dataset | Named) -> dict[str, str]:
    environ = environment.activated(env) | environment.without_proxy(os.environ)
    environ["OPENAI_API_KEY"] = "none"
    if isinstance(dataset, tasks.Dataset) and dataset.rows is not None:
        environ |= {"HF_DATASETS_OFFLINE": "1", "HF_HUB_OFFLINE": "1"}
    return environ


def evaluate(
    env: Path,
    server: Server,
    dataset: tasks.Dataset | Named,
    folder: Path,
    *,
    regrouped: bool = False,
    python: str | None = None,
    prefix_token: int | None = None,
) -> Scores:
    """Run lm_eval, whose logs stay in `folder`.

    `regrouped` gives the server other batches. `prefix_token` stands before a text that is scored
    from its very start.
    """
    concurrency = _CONCURRENCY // 3 if regrouped else _CONCURRENCY

    def run(*args: str | Path, cwd: Path) -> None:
        log = folder / "lm_eval.log"
        command = [python or env / "bin" / "python", *args]
        with process.spawn(command, log, cwd=cwd, env=variables(env, dataset)) as child:
            while child.poll() is None:
                server.require_alive()
                time.sleep(0.2)
        server.require_alive()
        if child.returncode:
            output = process.read_log(log)
            raise process.CommandError(["lm_eval"], child.returncode, output, f"See {log}")

    if isinstance(dataset, Named):
        concurrency = dataset.concurrency or concurrency
        spec = dataset.write(folder, concurrency=concurrency, prefix_token=prefix_token)
        # A user's task names its data from the user's own folder.
        run(named.SCRIPT, spec, server.url, cwd=Path.cwd())
        named.require_same_documents(dataset, folder)
        return samples.read_run(folder)

    model_args = {
        "model": MODEL_NAME,
        "base_url": f"{server.url}/v1/completions",
        "tokenizer_backend": "None",
        "tokenized_requests": False,
        "max_length": CONTEXT,
        "num_concurrent": concurrency,
        "max_retries": 1,
        "timeout": 3600,
    }
    with files.scratch(folder / "task") as task_folder:
        builtin = next(env.glob("lib/python*/site-packages/lm_eval/tasks"))
        name = tasks.write(dataset, task_folder, builtin)
        run(
            *("-c", _MAIN, "--model", "local-completions"),
            *("--model_args", ",".join(f"{key}={value}" for key, value in model_args.items())),
            *("--tasks", name, "--include_path", task_folder),
            *("--log_samples", "--output_path", folder),
            *(("--limit", str(dataset.limit)) if dataset.limit else ()),
            cwd=folder,
        )
    logs = sorted(folder.glob(f"*/samples_{name}_*.jsonl"))
    if not logs:
        raise process.CommandError(["lm_eval"], 0, process.read_log(folder / "lm_eval.log"))
    return Scores(samples.read_task(logs[-1], dataset.task.filter)[0])
