"""The ways in which the gate asks a server to continue a prompt.

Six built-in prompts, or the user's, are continued greedily, at the server's defaults, and with
top-k, top-p and the penalties together. Short prompts then try each setting alone. For a
penalty, a bias forces one token at every place, so that both servers continue the same text.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

# Every sampling field at the value that changes nothing, so that no default of the model's applies.
_NEUTRAL = {
    "temperature": 1,
    "top_k": -1,
    "top_p": 1,
    "min_p": 0,
    "repetition_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "ignore_eos": True,
}
# This bias makes one token win at every place, however noisy the model is. Both servers then
# continue the same text, and a penalty shows as a change in that token's lead over the others.
_FORCING = _NEUTRAL | {"temperature": 0, "logit_bias": {"1000": 50}}


@dataclass(frozen=True, eq=False)
class Mode:
    # It follows a prompt's source, as in "prompts.txt, line 3, greedy".
    name: str
    fields: Mapping[str, Any]

    @property
    def is_greedy(self) -> bool:
        return self.fields.get("temperature") == 0

    @property
    def is_forced(self) -> bool:
        return "logit_bias" in self.fields

    @property
    def keeps_scale(self) -> bool:
        """Whether the temperature leaves the distances between logits as the model gave them."""
        return self.fields.get("temperature") in (0, 1)

    @property
    def top_k(self) -> int | None:
        """How many of the likeliest tokens may be chosen, if the request sets a limit."""
        if self.is_greedy:
            return 1
        limit: int = self.fields.get("top_k", -1)
        return limit if limit > 0 else None


# These two leave every other field to the server, so that a changed default shows.
GREEDY = Mode("greedy", {"temperature": 0})
DEFAULTS = Mode("sampled with the server's defaults", {"seed": 1})
EVERYTHING = Mode(
    "sampled with top-k, top-p and penalties",
    {
        "seed": 2,
        "temperature": 0.9,
        "top_k": 40,
        "top_p": 0.9,
        "repetition_penalty": 1.15,
        "presence_penalty": 0.2,
        "frequency_penalty": 0.3,
    },
)
TOP_K = Mode("sampled with top-k alone", _NEUTRAL | {"seed": 3, "temperature": 1.5, "top_k": 3})
TOP_P = Mode("sampled with top-p alone", _NEUTRAL | {"seed": 4, "top_p": 0.5})
MIN_P = Mode("sampled with min-p alone", _NEUTRAL | {"seed": 5, "min_p": 0.2})
REPETITION = Mode("with the repetition penalty alone", _FORCING | {"repetition_penalty": 1.1})
PRESENCE = Mode("with the presence penalty alone", _FORCING | {"presence_penalty": 2})
FREQUENCY = Mode("with the frequency penalty alone", _FORCING | {"frequency_penalty": 2})

# For the built-in prompts, or the user's.
GENERAL = (GREEDY, DEFAULTS, EVERYTHING)
# For the sampler's own prompts. Each tries one part of the sampler, so that a fault has a name.
SAMPLER = (DEFAULTS, TOP_K, TOP_P, MIN_P, REPETITION, PRESENCE, FREQUENCY)
