"""One run of the real lm_eval against a server."""

import os
import time
from pathlib import Path

from vllm_series.build import environment
from vllm_series.checks.accuracy import named, samples, tasks
from vllm_series.checks.accuracy.named import Named
from vllm_series.checks.accuracy.samples import Scores
from vllm_series.serving.server import Server
from vllm_series.system import files, process
from vllm_series.system.errors import SeriesError

_CONCURRENCY = 64


def variables(env: Path, dataset: tasks.Dataset | Named) -> dict[str, str]:
    environ = environment.activated(env) | environment.without_proxy(os.environ)
    environ["OPENAI_API_KEY"] = "none"
    if isinstance(dataset, tasks.Dataset) and dataset.rows is not None:
        environ |= {"HF_DATASETS_OFFLINE": "1", "HF_HUB_OFFLINE": "1"}
    return environ


def _as_named(dataset: tasks.Dataset, env: Path, folder: Path) -> Named:
    """Write one of our own tasks into `folder`, as a user would write theirs."""
    builtin = next(env.glob("lib/python*/site-packages/lm_eval/tasks"))
    return Named([tasks.write(dataset, folder, builtin)], dataset.limit, folder, as_text=True)


def evaluate(
    env: Path,
    python: str,
    server: Server,
    dataset: tasks.Dataset | Named,
    folder: Path,
    *,
    regrouped: bool = False,
    prefix_token: int | None = None,
) -> Scores:
    """Run lm_eval, whose logs stay in `folder`.

    `regrouped` gives the server other batches. `prefix_token` stands before a text that is scored
    from its very start.
    """
    log = folder / "lm_eval.log"
    with files.scratch(folder / "task") as task_folder:
        wanted = dataset if isinstance(dataset, Named) else _as_named(dataset, env, task_folder)
        concurrency = wanted.concurrency or (_CONCURRENCY // 3 if regrouped else _CONCURRENCY)
        spec = wanted.write(folder, concurrency=concurrency, prefix_token=prefix_token)
        command = [python, str(named.SCRIPT), str(spec), server.url]
        # A user's task names its data from the user's own folder.
        with process.spawn(command, log, cwd=Path.cwd(), env=variables(env, dataset)) as child:
            while child.poll() is None:
                server.require_alive()
                time.sleep(0.05)
    server.require_alive()
    if child.returncode:
        output = process.read_log(log)
        raise process.CommandError(["lm_eval"], child.returncode, output, f"See {log}")
    content = named.read_description(folder).content
    if isinstance(dataset, tasks.Dataset):
        scored = max(folder.glob(f"*/samples_{wanted.name}_*.jsonl"))
        return Scores(samples.read_task(scored, dataset.task.filter)[0])
    if content != dataset.found.content:
        raise SeriesError(f"{dataset.name} or its data changed during the run", "Run it again.")
    return samples.read_run(folder)
