"""The requests that are timed. Both servers get the same in each round, and no round repeats."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from vllm_series.checks.speed.measures import THROUGHPUT, TPOT, TTFT, Measure
from vllm_series.serving.prompts import Prompt

Body = dict[str, object]
# Makes the prompt of a request from the request's number.
Asking = Callable[[int], Body]


@dataclass(frozen=True)
class Workload:
    name: str
    ask: Asking
    # How many requests a round sends at once, and how many tokens each generates.
    streams: int
    tokens: int
    measures: Sequence[Measure]
    sampling: Mapping[str, object] = field(default_factory=lambda: {"temperature": 0})

    @property
    def named_measures(self) -> list[Measure]:
        return [measure.of(self.name) for measure in self.measures]

    def bodies(self, turn: int) -> list[Body]:
        fixed = {"max_tokens": self.tokens, "ignore_eos": True, **self.sampling}
        return [self.ask(turn * self.streams + n) | fixed for n in range(self.streams)]


@dataclass(frozen=True)
class Sizes:
    long_prompt: int
    tokens: int
    streams: int


ON_A_CPU = Sizes(long_prompt=128, tokens=3, streams=6)
ON_A_CARD = Sizes(long_prompt=1536, tokens=32, streams=64)
_CHEAP_STREAMS = 32
# The engine steps with part of a batch while the requests arrive, and a slight delay there adds
# whole steps. In shorter streams, that makes the cost of a request look several times its size.
_CHEAP_TOKENS = 16


def _question(*, as_chat: bool) -> Asking:
    def ask(number: int) -> Body:
        text = f"{1000 + number % 9000} is my number. Tell me a story about it."
        return {"messages": [{"role": "user", "content": text}]} if as_chat else {"prompt": text}

    return ask


def _random_tokens(length: int) -> Asking:
    """No two begin alike, so the prefix cache saves nothing. Any vocabulary has these ids."""
    return lambda n: {"prompt": random.Random(f"{length} {n}").choices(range(100, 250), k=length)}


def _from(prompts: Sequence[Prompt]) -> Asking:
    def ask(number: int) -> Body:
        content = prompts[number % len(prompts)].content
        return {"prompt" if isinstance(content, str) else "messages": content}

    return ask


def for_the_model(sizes: Sizes, context: int, *, has_chat: bool) -> list[Workload]:
    long_prompt = min(sizes.long_prompt, context - 1)
    return [
        Workload("chat", _question(as_chat=has_chat), 1, sizes.tokens, [TTFT, TPOT]),
        Workload("long prompt", _random_tokens(long_prompt), 1, 1, [TTFT]),
        Workload("streams", _random_tokens(4), sizes.streams, sizes.tokens, [THROUGHPUT]),
    ]


def for_prompts(sizes: Sizes, prompts: Sequence[Prompt]) -> list[Workload]:
    return [
        Workload("your prompts", _from(prompts), 1, sizes.tokens, [TTFT, TPOT]),
        Workload("your prompts at once", _from(prompts), sizes.streams, sizes.tokens, [THROUGHPUT]),
    ]


def for_the_cheap_model(sampling: Mapping[str, object], *, has_chat: bool) -> list[Workload]:
    short = _random_tokens(8)
    return [
        Workload("cheap chat", _question(as_chat=has_chat), 1, 6, [TTFT, TPOT]),
        Workload("cheap streams", short, _CHEAP_STREAMS, _CHEAP_TOKENS, [THROUGHPUT]),
        Workload("cheap sampling", short, 8, 2, [THROUGHPUT], sampling),
    ]
