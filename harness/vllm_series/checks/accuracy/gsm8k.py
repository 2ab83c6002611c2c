"""GSM8K as vLLM's own tests/evals/gsm8k scores it, which is not as lm_eval does.

Every question follows the same first examples, and a reply counts if its last number is right.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import httpx

from vllm_series.build import environment
from vllm_series.checks.accuracy import tasks
from vllm_series.checks.accuracy.samples import Sample, Scores
from vllm_series.pins.pin import Pin
from vllm_series.serving import http_client
from vllm_series.serving.server import Server
from vllm_series.system import cache, files, process
from vllm_series.system.errors import SeriesError

NAME = "gsm8k"
METRIC = "accuracy"
_DOWNLOAD = """
import sys, datasets
for split, rows in datasets.load_dataset(*sys.argv[2:]).items():
    rows.to_json(f"{sys.argv[1]}/{split}.jsonl")
"""
_SECONDS_FOR_A_REPLY = 3600


@dataclass(frozen=True)
class Questions:
    limit: int
    shots: int
    # The fields of each request, apart from its prompt.
    fields: dict[str, object]
    as_chat: bool
    # What follows "Answer:" in each example and each question.
    prefix: str
    concurrency: int
    rows: dict[str, list[dict[str, str]]] = field(default_factory=dict)
    name: str = NAME

    @property
    def size(self) -> int:
        return len(self.rows["test"])

    @property
    def identity(self) -> str:
        return files.digest(repr(self))

    def prompt(self, question: str) -> str:
        def asked(text: str) -> str:
            return f"Question: {text}\nAnswer:{self.prefix}"

        examples = self.rows["train"][: self.shots]
        solved = [f"{asked(row['question'])} {row['answer']}" for row in examples]
        return "\n\n".join([*solved, asked(question)])


def with_data(wanted: Questions, pin: Pin, data: Path | None) -> Questions:
    """Add the rows, from the folder `data` or else from the Hub."""
    if data is None:
        hub = tasks.load(NAME, None, None).task.hub  # It says what to do with no network.
        assert hub
        env = environment.ensure(pin, "eval")

        def download(folder: Path) -> None:
            command = [str(env / "bin" / "python"), "-c", _DOWNLOAD, str(folder), *hub]
            process.run(command, env=environment.activated(env))

        data = cache.entry("data", NAME, download)
    return replace(wanted, rows=tasks.load(NAME, data, None).rows or {})


def last_number(text: str) -> str | None:
    """Commas are ignored. As upstream reads it, a number such as 007 is no number."""
    numbers: Sequence[str] = re.findall(r"\d+", text.replace(",", ""))
    if not numbers or not re.fullmatch(r"0+|[1-9][0-9]*", numbers[-1]):
        return None
    return numbers[-1].lstrip("0") or "0"


def score(server: Server, questions: Questions) -> Scores:
    route = "chat/completions" if questions.as_chat else "completions"

    def answer(row: dict[str, str]) -> Sample:
        prompt = questions.prompt(row["question"])
        body = {"model": server.model, **questions.fields}
        if questions.as_chat:
            body["messages"] = [{"role": "user", "content": prompt}]
        else:
            body["prompt"] = prompt
        try:
            reply = client.post(f"{server.url}/v1/{route}", json=body)
        except httpx.HTTPError as error:
            server.require_alive()
            raise SeriesError(f"no reply to a question of {NAME}: {error}") from None
        if not reply.is_success:
            raise SeriesError(f"the server refuses a question of {NAME}: {reply.text[:500]}")
        choice = reply.json()["choices"][0]
        text = (choice["message"]["content"] if questions.as_chat else choice["text"]) or ""
        found = last_number(text)
        is_right = found is not None and found == last_number(row["answer"])
        return Sample(is_right, found or "", prompt[-500:], float(is_right))

    with http_client.shared(_SECONDS_FOR_A_REPLY) as client:
        rows = questions.rows["test"][: questions.limit]
        samples = process.in_parallel(answer, rows, questions.concurrency)
    accuracy = sum(sample.right for sample in samples) / len(samples)
    by_number = {str(number): sample for number, sample in enumerate(samples)}
    return Scores(by_number, {NAME: {METRIC: accuracy}}, [METRIC])
