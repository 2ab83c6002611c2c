"""The rule for "the same outputs", on simulated servers that are as noisy as a GPU in bfloat16."""

import numpy as np
import pytest

from vllm_series.checks.accuracy import probes, prompts, sameness
from vllm_series.checks.accuracy.lm_eval import Sample
from vllm_series.checks.accuracy.probes import Reply, Token

PROBES = probes.for_prompts(prompts.built_in())
CPU, GPU = 1e-5, 0.05


def server(rng, noise, scale=1.0, seed=0, logprobs=True):
    """Each reply depends only on its probe and its own earlier tokens, and on the noise."""
    replies = []
    for number, probe in enumerate(PROBES):
        tokens, chosen = [], []
        for place in range(12):
            logits = np.random.default_rng([number, *chosen]).gumbel(0, 2, 50)
            logits = logits * scale + rng.normal(0, noise, 50)
            values = logits - np.log(np.exp(logits).sum())
            luck = np.random.default_rng([seed, number, place]).gumbel(size=50)
            chosen.append(int(np.argmax(values + luck * (probe.mode != probes.GREEDY))) + 1)
            top = [*np.argsort(-values)[:5], chosen[-1] - 1]
            tokens.append(Token(f" {chosen[-1]}", {f" {n + 1}": float(values[n]) for n in top}))
        replies.append(Reply("".join(t.text for t in tokens), "length", tokens * logprobs))
    return replies


def share_that_is_same(noise, runs=25, logprobs=True, **fault):
    rng, same = np.random.default_rng(0), 0
    for _ in range(runs):
        release = [server(rng, noise, logprobs=logprobs) for _ in range(3)]
        patched = server(rng, noise, logprobs=logprobs, **fault)
        same += sameness.outputs(PROBES, release, patched, steady=noise == CPU).same
    return same / runs


@pytest.mark.parametrize("logprobs", [True, False])
@pytest.mark.parametrize("noise", [CPU, GPU])
def test_noise_and_the_flips_that_it_causes_are_no_fault(noise, logprobs):
    assert share_that_is_same(noise, logprobs=logprobs) == 1


def test_the_simulated_gpu_does_flip_tokens():
    rng = np.random.default_rng(0)
    assert [r.text for r in server(rng, GPU)] != [r.text for r in server(rng, GPU)]


@pytest.mark.parametrize(
    ("noise", "fault"),
    [
        (CPU, {"scale": 1.001}),
        (GPU, {"scale": 1.05}),
        (GPU, {"scale": 0.95}),
        (GPU, {"seed": 1}),
        (CPU, {"seed": 1, "logprobs": False}),
    ],
)
def test_a_fault_is_seen_through_the_noise(noise, fault):
    assert share_that_is_same(noise, runs=8, **fault) == 0


def samples(right):
    return {f"{n} prompt target": Sample(n in right) for n in range(300)}


def test_40_lost_and_60_gained_is_a_change_unless_the_release_does_that_too():
    before, after = samples(range(150)), samples(range(40, 210))
    assert sameness.answers([before, before], before, steady=True).same
    assert not sameness.answers([before, before], samples(range(151)), steady=True).same
    assert not sameness.answers([before, samples(range(5, 155))], after, steady=False).same
    assert sameness.answers([before, samples(range(45, 195))], after, steady=False).same
