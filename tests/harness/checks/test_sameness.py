"""The gate's verdicts on what real servers answered in bfloat16, with a card's kind of noise.

tests/record_gate.py made the recordings.
"""

import lzma
from functools import cache
from pathlib import Path

import msgspec
import pytest

from vllm_series.checks.accuracy import completions, noise, sameness, scoring, stats, tasks
from vllm_series.checks.accuracy.completions import Reply
from vllm_series.checks.accuracy.noise import Noise
from vllm_series.checks.accuracy.plan import Plan
from vllm_series.checks.accuracy.samples import Sample
from vllm_series.engine.report.results import Status
from vllm_series.serving import prompts

pytestmark = pytest.mark.slow

PINS = ["0.6.6.post1", "0.35.0"]
PROBES = {
    "first": completions.for_prompts(prompts.built_in()),
    "closer": completions.for_prompts(prompts.built_in(), closely=True),
}
# Each fault, and what the verdict must name.
FAULTS = {
    "top-k and top-p removed": "that top-p keeps",
    "top-k one too large": "that top-k keeps",
    "top-p 20% too small": "that top-p keeps",
    "min-p ignored": "that min-p keeps",
    "temperature doubled": "1 / the temperature",
    "temperature 10% too high": "1 / the temperature",
    "seed ignored": "take another token",
    "penalties removed": "repetition penalty",
    "presence penalty halved": "presence penalty",
    "logits scaled by 1.05": "the scale of the logits",
    "one logit raised by 0.5": "the logit of ' the'",
}


class Recording(msgspec.Struct):
    first: list[list[Reply]]
    closer: list[list[Reply]]
    answers: list[tuple[bool, str]] = []


@cache
def recorded(pin):
    data = lzma.decompress((Path(__file__).parent / "recorded" / f"{pin}.json.xz").read_bytes())
    return msgspec.json.decode(data, type=dict[str, Recording])


def runs(pin):
    return [name for name in recorded(pin) if name.startswith("run ")]


def judge(pin, name, look, *, lucky=False):
    """If it is `lucky`, the release's second run has agreed with its first in every bit."""
    release = getattr(recorded(pin)["release"], look)
    if lucky:
        release = [release[0], release[0]]
    patched = getattr(recorded(pin)[name], look)[0]
    return sameness.outputs(PROBES[look], release, patched, steady=False)


def samples(pin, name):
    answers = enumerate(recorded(pin)[name].answers)
    return {f"{number} p t": Sample(right, text) for number, (right, text) in answers}


@pytest.mark.parametrize("pin", PINS)
def test_the_recordings_are_noisy_and_their_rounding_is_read_from_one_run(pin):
    replies = recorded(pin)["release"].first
    assert noise.measure(PROBES["first"], replies).largest_gap >= 0.25
    assert noise.measure(PROBES["first"], replies[:1]).step == 0.125


@pytest.mark.parametrize("lucky", [False, True])
@pytest.mark.parametrize("pin", PINS)
def test_identical_code_passes_whatever_the_releases_own_luck(pin, lucky):
    assert len(runs(pin)) == 20
    for name in runs(pin):
        assert judge(pin, name, "first", lucky=lucky).status != Status.FAILED, name
        assert judge(pin, name, "closer", lucky=lucky).status == Status.PASSED, name


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("pin", PINS)
def test_each_planted_fault_is_seen_and_named(pin, fault):
    found = judge(pin, fault, "closer")
    assert found.status == Status.FAILED and FAULTS[fault] in found.reason and found.difference


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("pin", PINS)
def test_a_first_look_through_noise_never_settles_on_a_pass(pin, fault):
    assert judge(pin, fault, "first").status != Status.PASSED


@pytest.mark.parametrize("pin", PINS)
def test_with_text_alone_a_flip_is_no_pass_and_an_ignored_seed_fails(pin):
    def blind(name, index=0):
        return [Reply(r.text, r.finish) for r in recorded(pin)[name].closer[index]]

    def status(name, *, steady=False):
        release = [blind("release"), blind("release", 0 if steady else 1)]
        return sameness.outputs(PROBES["closer"], release, blind(name), steady=steady).status

    assert status("release") == Status.PASSED
    assert status("run 1") == Status.INCONCLUSIVE
    assert status("run 1", steady=True) == Status.FAILED
    assert status("seed ignored") == Status.FAILED


@pytest.mark.parametrize("pin", PINS)
def test_identical_code_does_no_harm_and_changes_no_more_answers_than_rounding_does(pin):
    chosen = Plan("model", tasks.load("recall", None, None), stats.Design(), None)
    first = scoring.rounds(chosen, noisy=True)[0]
    own = noise.measure(PROBES["first"], recorded(pin)["release"].first)
    before = samples(pin, "release")
    for name in runs(pin):
        after = samples(pin, name)
        assert sameness.answers([before], after, own, steady=False).status == Status.PASSED
        rights = ([sample.right for sample in side.values()] for side in (before, after))
        paired = stats.compare(*rights, first.design)
        assert stats.no_harm(paired, first.design, first.significance)[0] != Status.FAILED


def test_40_lost_and_60_gained_is_a_change_unless_the_release_does_that_too():
    def answered(right):
        return {f"{n} prompt target": Sample(n in right) for n in range(300)}

    def is_same(own, after, *, steady):
        found = sameness.answers([before, answered(own)], answered(after), Noise(), steady=steady)
        return found.status == Status.PASSED

    before = answered(range(150))
    assert is_same(range(150), range(150), steady=True)
    assert not is_same(range(150), range(151), steady=True)
    assert not is_same(range(5, 155), range(40, 210), steady=False)
    assert is_same(range(45, 195), range(40, 210), steady=False)
