"""Seeded mixes of files, overrides and policies: each is refused, or its server answers."""

import json
import random

import pytest

from setups import Setup

SEEDS = 16
# For each key, values that are fine and values that are not.
SAMPLING = {
    "max_new_tokens": ([8, 8.0, None], ["8", 0, True, 2**40]),
    "temperature": ([0, 0.7, None], ["hot", -1]),
    "top_k": ([1, 20.0, 0], [2.5, [5]]),
    "top_p": ([0.9, 1], [95, 0]),
    "repetition_penalty": ([1.1], [0, {}]),
    "eos_token_id": ([2, 7.0, [2, 7]], ["2", ["<|im_end|>"], 10**6, -1]),
}
POLICY = {
    "max_output_tokens": ([8, 12.0, None], [0, "many"]),
    "default_output_tokens": ([4], [4000, True]),
    "max_request_tokens": ([3, 100], [-1]),
    "over_limit": (["lower", "reject"], ["drop"]),
    "locked": ([[]], [["seed"], ["min_p"]]),
}


def draw(dice, table, bad_share):
    keys = dice.sample(sorted(table), dice.randint(1, 4))
    return {key: dice.choice(table[key][dice.random() < bad_share]) for key in keys}


@pytest.mark.parametrize("seed", range(SEEDS))
def test_it_is_refused_or_it_answers(attempt, seed):
    dice = random.Random(seed)
    # Every other seed gives the operator's settings no bad value, so those cannot all be refused.
    all_fine = seed % 2 == 0
    own, override, policy = (
        draw(dice, table, 0 if all_fine else 0.2) for table in (SAMPLING, SAMPLING, POLICY)
    )
    args = ["--override-generation-config", json.dumps(override)]
    args += ["--generation-policy", json.dumps(policy)]
    args += ["--generation-config", dice.choice(["auto", "auto", "vllm", "own"])]
    files = {"own/generation_config.json": json.dumps(own).encode()}

    vllm, log = attempt(Setup(f"seed-{seed}", draw(dice, SAMPLING, 0.5), tuple(args), files))

    if vllm is None:
        assert not all_fine, log
        assert "Invalid " in log or "argument --generation-policy" in log
        assert "safetensors checkpoint" not in log, "the weights were loaded"
    else:
        cap = vllm.get("/v1/generation_config").json()["policy"]["max_output_tokens"]
        reply = vllm.with_timeout(60).ask("completion", ignore_eos=False)
        assert 0 < reply.usage.completion_tokens <= (cap or 4000)
