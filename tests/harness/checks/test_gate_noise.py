"""What the gate does next when a server is noisy. test_sameness.py has real servers' noise."""

import pytest

from vllm_series.engine.report.results import Status

NOISY = ["--dtype", "bfloat16"]
SAME = "Same outputs with the same arguments"
HARM = "No harm with the same arguments"


def claim(step, name):
    return next(claim for claim in step.accuracy.claims if claim.name == name)


def started(world):
    return sorted(
        path.name.split("-dtype")[0] for path in world.work.glob("report/logs/accuracy/*patched*")
    )


def test_without_noise_one_look_is_enough(serving):
    step = serving.gate()
    assert step.status == Status.PASSED and started(serving) == ["patched", "unpatched"]
    assert claim(step, SAME).sensitivity.startswith("0.001 in one log probability")


def test_with_noise_it_looks_at_the_sampler_and_says_what_it_could_have_seen(serving):
    step = serving.gate(args=NOISY, limit=600)
    assert step.status == Status.PASSED and "patched-sampler" in started(serving)
    assert "% in 1 / the temperature" in claim(step, SAME).sensitivity
    assert "This run could have seen" in (serving.work / "report/report.html").read_text()


@pytest.mark.parametrize(
    ("old", "new", "subject"),
    [
        (
            'request.get("presence_penalty", 0)',
            'request.get("presence_penalty", 0) / 2',
            "presence",
        ),
        (
            'request.get("temperature", 1) or',
            '1.1 * request.get("temperature", 1) or',
            "1 / the temperature",
        ),
    ],
)
def test_a_fault_that_only_the_sampler_shows_is_named(serving, old, new, subject):
    serving.plant(old, new)
    found = claim(serving.gate(args=NOISY), SAME)
    assert found.verdict == Status.FAILED and subject in found.reason


def test_too_much_noise_is_inconclusive_and_says_what_would_mend_it(serving):
    step = serving.gate(args=[*NOISY, "--noise=1"], limit=20)
    found = claim(step, SAME)
    assert found.verdict == Status.INCONCLUSIVE and step.status != Status.PASSED
    assert "the noise could hide" in found.reason and "--dtype float32" in found.reason


def test_an_undecided_score_gets_more_documents_up_to_a_bound(serving):
    assert claim(serving.gate(limit=60), HARM).verdict == Status.INCONCLUSIVE
    found = claim(serving.gate(args=[*NOISY, "--noise=0.001"], limit=60), HARM)
    assert found.verdict == Status.PASSED and found.paired.samples in (180, 540)
    found = claim(serving.gate(args=[*NOISY, "--noise=0.001"], limit=5), HARM)
    assert found.verdict == Status.INCONCLUSIVE and found.paired.samples == 45


def test_a_noisy_baseline_is_never_saved(serving):
    def baseline_is_reused(args):
        serving.gate(args=args, limit=600)
        serving.plant("import math", "import math  # Edited.")
        serving.gate(args=args, limit=600)
        return "unpatched" not in started(serving)

    assert baseline_is_reused([])
    assert not baseline_is_reused(NOISY)
