"""The policy holds, and the metrics add up, when the server is several processes."""

from dataclasses import replace

import pytest

from mixed_load import LIMITED, replies_cut
from setups import POLICY, POLICY_CAP


def scaled(name, *args, cards=1, **env):
    setup = replace(POLICY, name=name, args=(*POLICY.args, *args), env=env)
    return pytest.param(name, id=name, marks=[pytest.mark.server(setup), pytest.mark.cards(cards)])


@pytest.fixture(
    params=[
        scaled("two-api-servers", "--api-server-count", "2"),
        # On a CPU, each engine wants a NUMA node of its own unless it is told to pretend.
        scaled(
            "data-parallel",
            *("--data-parallel-size", "2"),
            cards=2,
            VLLM_CPU_SIM_MULTI_NUMA="1",
            VLLM_CPU_OMP_THREADS_BIND="auto",
        ),
    ]
)
def several(vllm):
    return vllm


def test_the_policy_holds_and_the_metrics_add_up(several):
    assert several.log.count("Generation settings: ") == 2
    cut = replies_cut(several, 60)
    assert several.post("/own", max_tokens=20).json() == [POLICY_CAP, "length"]
    assert several.metric(LIMITED) == cut + 1
    assert several.metric("vllm:max_output_tokens") == POLICY_CAP


def test_every_process_listens_only_on_loopback(several):
    assert several.public_addresses() == []
