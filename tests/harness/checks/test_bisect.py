import math

import pytest

from vllm_series.engine.bisect import Bisection

FAULT = ("SCALE = 1.0", "SCALE = 1.05")


def search(count, is_good, likely=()):
    one = Bisection(count, likely)
    while number := one.next_patch():
        one.note(number, None if (good := is_good(number)) is None else not good)
    return one.suspects


def test_a_patch_whose_code_the_failure_ran_is_confirmed_in_two_runs_and_never_assumed():
    tried = []
    assert search(100, lambda n: tried.append(n) or n < 37, likely=[37]) == [37]
    assert tried == [36, 37]
    assert search(100, lambda n: n < 60, likely=[37]) == [60]


@pytest.mark.parametrize("guilty", [1, 2, 37, 99, 100])
def test_the_number_of_runs_is_logarithmic(guilty):
    tried = []
    assert search(100, lambda n: tried.append(n) or n < guilty) == [guilty]
    assert len(tried) <= math.ceil(math.log2(100))


def test_patches_that_cannot_be_judged_stay_suspects_only_next_to_the_fault():
    assert search(9, lambda n: None if n == 5 else n < 8) == [8]
    assert search(9, lambda n: None if n in (4, 5) else n < 5) == [4, 5, 6]


def harmless(world, name):
    world.commit(name, {f"docs/{name}.md": "x\n"})


def test_it_names_the_patch_and_the_prompt_and_steps_over_the_rest(serving):
    serving.use_the_models_defaults()
    harmless(serving, "two")
    assert "Bisected" not in serving.ok("eval", "--bisect", "--limit", "150")
    serving.plant("import argparse", "import absent", "Break the start")
    serving.plant("import absent", "import argparse", "Mend the start")
    serving.plant(*FAULT, "Scale the logits")
    harmless(serving, "six")
    before = serving.git("reflog")

    output = serving.refused("eval", "--bisect", "--limit", "150").partition("Bisected")[2]

    assert 'first fails at patch 5, "Scale the logits"\n' in output and "prompt:" in output
    assert "Stepped over patch 3, at which the server does not start" in output
    assert serving.git("reflog") == before


def test_a_declared_change_is_not_blamed_for_a_fault_that_shows_only_through_it(serving):
    harmless(serving, "one")
    harmless(serving, "two")
    serving.use_the_models_defaults()
    fault = 'SCALE = 1.0 if "--generation-config" in sys.argv else 1.05'
    serving.plant("SCALE = 1.0", fault)
    output = serving.refused("eval", "--bisect", "--limit", "150")
    assert 'first fails at patch 4, "the changes that are not committed"' in output
    assert "what the pin declares that patch 3 changes" in output
