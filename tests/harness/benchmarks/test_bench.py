"""The benchmarks' arithmetic and plumbing. No test here judges a time."""

import sys

import pytest

from tools.bench import carrying
from tools.bench.measure import Timing, cost
from vllm_series.system.errors import SeriesError
from vllm_series.system.turns import in_turns
from world import write


def test_the_order_rotates_and_the_warm_up_is_not_kept():
    order = []
    samplers = [lambda name=name: order.append(name) or len(order) for name in "ab"]
    assert in_turns(samplers, 2) == [[3, 6], [4, 5]] and "".join(order) == "ababba"


@pytest.mark.parametrize(("rounds", "spread"), [(5, (1, 5)), (9, (2, 8)), (20, (6, 15))])
def test_the_spread_is_the_rank_interval_of_the_median_ratio(rounds, spread):
    assert Timing("", range(rounds, 0, -1), [1] * rounds).spread == spread


def test_a_commands_cost_has_its_peak_memory_and_a_failure_is_no_sample(tmp_path):
    holding = "import time; data = b'x' * 2**28; time.sleep(1)"
    assert 0.25 < cost([sys.executable, "-c", holding], tmp_path / "log", every=0.02).gib < 0.35
    with pytest.raises(SeriesError, match="status 3"):
        cost([sys.executable, "-c", "exit(3)"], tmp_path / "log", every=0.02)


def test_a_pins_script_is_run_on_both_trees(serving):
    script = "import json, vllm.limits as m\nprint(json.dumps({'the limit': m.chat_limit()}))\n"
    (serving.pin / "limit.py").write_text(script)
    serving.configure('[bench]\nscripts = { own = "limit.py" }\n')
    serving.change_limit()
    row = next(x for x in serving.ok("bench", "--only=own").splitlines() if "the limit" in x)
    assert row.split()[-8:] == ["8", "s", "16", "s", "0.5", "0.5", "to", "0.5"]
    assert "Choose among" in serving.refused("bench", "--only=other", status=2)


def test_a_patch_set_says_its_release_and_goes_to_the_next_minor_one(tmp_path):
    write(tmp_path, {"sets/one/SOURCE": "someone/theirs patches 0a1b vLLM 0.19.1\r\n"})
    assert [found.next_release for found in carrying.find(tmp_path)] == ["0.20.0"]
    write(tmp_path, {"sets/two/SOURCE": "someone/theirs\n"})
    with pytest.raises(SeriesError, match="two/SOURCE must end with the vLLM release"):
        carrying.find(tmp_path)
