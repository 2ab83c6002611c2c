"""Requests with different sampling parameters share a batch, and do not disturb each other."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from setups import LETTERS, PLAIN

pytestmark = pytest.mark.server(PLAIN)


def test_greedy_beside_the_models_top_k_and_penalty(vllm):
    def ask(fields):
        return vllm.ask("completion", LETTERS, max_tokens=4, **fields).choices[0].text

    plain = {"repetition_penalty": 1}
    kinds = [plain | {"temperature": 0}, plain | {"top_k": 1}, {"top_k": -1}, {}]
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(ask, kinds * 2))
    assert replies[:2] == replies[4:6] == [" G H I J"] * 2
