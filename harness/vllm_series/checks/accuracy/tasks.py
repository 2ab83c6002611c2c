"""The tasks that we define, written out as lm_eval configurations with their data."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path

from vllm_series.checks.accuracy import recall
from vllm_series.system import files, hints
from vllm_series.system.errors import SeriesError, UsageError

MAX_SAMPLES = 100_000
MAX_DATA_BYTES = 256 * files.MIB


def _first_word(text: str, target: str, tokens: int) -> dict[str, object]:
    """Return the lm_eval settings of a task that is scored on the first word generated."""
    take = [{"function": "regex", "regex_pattern": r"^\W*(\w+)"}, {"function": "take_first"}]
    return {
        "output_type": "generate_until",
        "test_split": "test",
        "doc_to_text": text,
        "doc_to_target": target,
        "generation_kwargs": {"until": ["\n"], "max_gen_toks": tokens, "temperature": 0},
        "filter_list": [{"name": "first-word", "filter": take}],
        "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
    }


@dataclass(frozen=True)
class Task:
    name: str
    config: dict[str, object]
    default_samples: int | None
    version: int = 1
    fewshot: int = 0
    filter: str = "first-word"
    # For a public set: its Hub name and configuration, its splits and the fields of a row.
    hub: tuple[str, str] | None = None
    splits: tuple[str, ...] = ("test",)
    fields: tuple[str, ...] = ()
    # One of lm_eval's own definitions to start from.
    builtin: str | None = None
    # How many documents its test split has on the Hub.
    size: int = 0


_ALL = (
    Task("recall", _first_word("{{story}}", "{{answer}}", 2), 300, version=recall.VERSION),
    Task(
        "lambada",
        _first_word("{{text.rsplit(' ', 1)[0]}}", "{{text.rsplit(' ', 1)[1]}}", 4),
        default_samples=300,
        hub=("EleutherAI/lambada_openai", "default"),
        fields=("text",),
        size=5153,
    ),
    Task(
        "gsm8k",
        {},
        default_samples=None,
        fewshot=5,
        filter="strict-match",
        hub=("openai/gsm8k", "main"),
        splits=("test", "train"),
        fields=("question", "answer"),
        builtin="gsm8k/gsm8k.yaml",
        size=1319,
    ),
)
TASKS = {task.name: task for task in _ALL}


@dataclass(frozen=True)
class Dataset:
    """A task and its documents: rows for each split, or None to load them from the Hub."""

    task: Task
    limit: int | None
    rows: dict[str, list[dict[str, str]]] | None

    @property
    def name(self) -> str:
        return self.task.name

    @property
    def size(self) -> int:
        """How many documents there are to score."""
        return len(self.rows["test"]) if self.rows else self.task.size

    @property
    def identity(self) -> str:
        return files.digest(repr(self))

    def with_limit(self, limit: int) -> "Dataset":
        return replace(self, limit=limit)


def require_usable_limit(limit: int | None) -> None:
    if limit is not None and not 1 <= limit <= MAX_SAMPLES:
        raise UsageError(
            f"{hints.option('limit')} must be between 1 and {MAX_SAMPLES}, not {limit}"
        )


def load(name: str, data: Path | None, limit: int | None) -> Dataset:
    if name not in TASKS:
        raise UsageError(f"there is no task {name!r}", f"Tasks: {', '.join(TASKS)}.")
    require_usable_limit(limit)
    task = TASKS[name]
    limit = limit or task.default_samples
    if task.hub is None:
        return Dataset(task, limit, {"test": recall.documents()})
    hint = (
        f"Give {hints.option('data', 'FOLDER')}, where the folder holds "
        f"{' and '.join(f'{name}/{split}.jsonl' for split in task.splits)} from the data set "
        f"{task.hub[0]}: one JSON object a line, with {' and '.join(task.fields)}."
    )
    if data is None:
        _require_on_hub(task.hub[0], hint)
        return Dataset(task, limit, None)
    folder = data / name if (data / name).is_dir() else data
    rows = {split: _rows(folder / f"{split}.jsonl", task.fields, hint) for split in task.splits}
    return Dataset(task, limit, rows)


def _require_on_hub(name: str, hint: str) -> None:
    from huggingface_hub import constants, dataset_info

    # The datasets library keeps what it has prepared, and uses that when the Hub is out of reach.
    prepared = Path(os.environ.get("HF_DATASETS_CACHE") or Path(constants.HF_HOME, "datasets"))
    if any(path.name.lower() == name.replace("/", "___").lower() for path in prepared.glob("*")):
        return
    if any(Path(constants.HF_HUB_CACHE).glob(f"datasets--{name.replace('/', '--')}/snapshots/*")):
        return
    try:
        dataset_info(name, timeout=30)
    except Exception as error:  # The Hub client's errors have no common base.
        cause = str(error).strip().partition("\n")[0]
        raise UsageError(f"cannot get {name} from the Hugging Face Hub: {cause}", hint) from None


def _rows(path: Path, fields: tuple[str, ...], hint: str) -> list[dict[str, str]]:
    if not path.is_file():
        raise UsageError(f"{path} does not exist", hint)
    rows = []
    for number, line in enumerate(files.read_text(path, MAX_DATA_BYTES).split("\n"), start=1):
        if line.strip():
            try:
                row = json.loads(line)
            except ValueError as error:
                raise SeriesError(f"{path}, line {number}: not JSON ({error})", hint) from None
            for field in fields:
                if not (
                    isinstance(row, dict) and isinstance(row.get(field), str) and row[field].strip()
                ):
                    raise SeriesError(f"{path}, line {number}: no text in {field!r}", hint)
            rows.append({field: row[field].rstrip() for field in fields})
    if not rows:
        raise SeriesError(f"{path} has no rows", hint)
    return rows


def write(dataset: Dataset, folder: Path, lm_eval_tasks: Path) -> str:
    """Write the task into `folder` for lm_eval's --include_path; return its name there."""
    task = dataset.task
    name = f"vllm_series_{task.name}"
    config = {**task.config, "task": name, "num_fewshot": task.fewshot}
    if task.builtin:
        config |= {"include": str(lm_eval_tasks / task.builtin), "tag": []}
    if dataset.rows is None:
        assert task.hub
        config["dataset_path"], config["dataset_name"] = task.hub
    else:
        paths = {split: folder / f"{split}.jsonl" for split in dataset.rows}
        for split, rows in dataset.rows.items():
            used = rows[: dataset.limit] if split == "test" else rows
            files.write(paths[split], "".join(json.dumps(row) + "\n" for row in used))
        located = {"data_files": paths, "cache_dir": folder / "cache"}
        config |= {"dataset_path": "json", "dataset_name": None, "dataset_kwargs": located}
    files.write(folder / f"{name}.yaml", json.dumps(config, indent=2, default=str))
    return name
