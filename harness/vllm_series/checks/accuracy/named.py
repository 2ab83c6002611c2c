"""Any of lm_eval's own tasks, or a user's, by name. tasks.py has the three that we define.

A task of log likelihoods uses the server as its tokenizer, and the likelihoods are compared as
well as the answers. For a perplexity, a document's score is its log likelihood.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from vllm_series import injected
from vllm_series.build import environment
from vllm_series.checks.accuracy import tasks
from vllm_series.system import console, files, hints, process
from vllm_series.system.errors import UsageError

SCRIPT = injected.FOLDER / "lm_eval_driver.py"


class Description(msgspec.Struct, frozen=True):
    """What lm_eval found when it loaded the tasks."""

    # A hash of their settings and documents, and the number of documents that the largest task has.
    content: str = ""
    size: int = 0
    by_likelihood: bool = False
    # For each task and group, its metrics as lm_eval names them, such as "acc,none".
    metrics: dict[str, list[str]] = {}
    # The longest prompt, and the longest reply that a task asks for.
    prompt_bytes: int = 0
    prompt_words: int = 0
    reply_tokens: int = 0
    # Why they cannot be run, if they cannot.
    refusal: str = ""
    lacks_data: bool = False


@dataclass(frozen=True)
class Named:
    names: Sequence[str]
    # The most documents of each task to score. Below 1, it is a share of them.
    limit: float | None = None
    include_path: Path | None = None
    data: Path | None = None
    # More arguments for lm_eval's `simple_evaluate`.
    options: Mapping[str, Any] = field(default_factory=dict)
    # Whether to score as vLLM's offline engine would, with no sampling defaults from the model.
    like_offline: bool = False
    concurrency: int | None = None
    # Whether prompts are sent as text. That saves a request for each, and cuts none that is long.
    as_text: bool = False
    found: Description = field(default_factory=Description)

    @property
    def name(self) -> str:
        return ", ".join(self.names)

    @property
    def size(self) -> int:
        return self.found.size

    @property
    def identity(self) -> str:
        return files.digest(repr(self))

    @property
    def context(self) -> int:
        """A context that holds its longest request. Few tokens are shorter than two bytes."""
        return self.found.prompt_bytes // 2 + self.found.reply_tokens

    def with_limit(self, limit: int) -> "Named":
        return replace(self, limit=limit)

    def write(self, folder: Path, **more: object) -> Path:
        """Write the file from which the script reads what to do, and return its path."""
        spec = {
            "names": self.names,
            "limit": self.limit,
            "include_path": self.include_path and str(self.include_path),
            "data": self.data and str(self.data),
            "folders": {task.hub[0]: task.name for task in tasks.TASKS.values() if task.hub},
            "options": self.options,
            "like_offline": self.like_offline,
            "as_text": self.as_text,
        }
        files.write(folder / "spec.json", msgspec.json.encode(spec | more))
        return folder / "spec.json"


def read_description(folder: Path) -> Description:
    """Return what the script found. If the tasks cannot be run, raise why."""
    found = msgspec.json.decode((folder / "described.json").read_bytes(), type=Description)
    if found.lacks_data:
        raise UsageError(
            found.refusal,
            f"Check the network, or give {hints.option('data', 'FOLDER')}. That must hold a "
            "folder named for the task or its data set, with a file for each split: test.jsonl.",
        )
    if found.refusal:
        own = hints.option("include_path", "FOLDER")
        raise UsageError(
            found.refusal, f"Ours are {', '.join(tasks.TASKS)}. {own} adds tasks of your own."
        )
    return found


def load(wanted: Named, env: Path) -> Named:
    """Have lm_eval load the tasks and their data, so that what is wrong shows with no server."""
    with console.progress(f"Loading {wanted.name}"), files.temporary() as folder:
        command = [env / "bin" / "python", SCRIPT, wanted.write(folder, measure=True)]
        process.run(command, env=environment.activated(env))
        return replace(wanted, found=read_description(folder))
