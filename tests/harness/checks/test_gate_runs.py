"""The gate, against stand-in servers with planted faults."""

import json

import pytest

from vllm_series.engine.report.results import Status
from vllm_series.system.errors import SeriesError
from world import write

SAME = "Same outputs with the same arguments"


def claims(step):
    return {claim.name: claim for claim in step.accuracy.claims}


def failed(step):
    return {name for name, claim in claims(step).items() if claim.verdict != Status.PASSED}


def test_a_harmless_series_passes(serving):
    serving.plant("import math", "import math  # A comment.", "Harmless")
    step = serving.gate()
    assert step.status == Status.PASSED
    assert list(claims(step)) == [SAME, "No harm with the same arguments"]


def test_a_change_of_scale_shows_the_first_prompt_and_token(serving):
    serving.plant("SCALE = 1.0", "SCALE = 1.05")
    output = serving.refused("eval", "--limit=150")
    assert "No harm with the same arguments: passed" in output
    for text in (output, (serving.work / "report/report.html").read_text()):
        assert "built-in prompt 1, greedy, token 1" in text and "The lighthouse keeper" in text
    assert "the scale of the logits is multiplied by 1.05" in output


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ('Random(request.get("seed"))', "Random(7)", "take another token"),
        ('request.get("repetition_penalty", 1)', "1", "log probabilities differ"),
        ("choice = ranked[0]", "choice = ranked[:2][-1]", "own log probabilities rule out"),
        ('"finish_reason": "length"', '"finish_reason": "stop"', "no rounding explains"),
        ('if request.get("logprobs") and chat', 'if chat and "x" in request', "no rounding"),
        ("20 + rng.uniform(-1, 5)", "20 + 4 - rng.uniform(-1, 5)", "lm_eval answers changed"),
    ],
    ids=["seed", "penalty", "argmax", "finish", "no-logprobs", "answers-only"],
)
def test_other_faults(serving, old, new, reason):
    serving.plant(old, new)
    claim = claims(step := serving.gate())[SAME]
    assert step.status == Status.FAILED and reason in claim.reason and claim.difference


def test_the_users_prompts_and_arguments_are_what_is_checked(serving, tmp_path):
    serving.plant("logit * SCALE", 'logit * (2 if "zebra" in text and "--mine" in sys.argv else 1)')
    chat = {"messages": [{"role": "user", "content": "A zebra"}]}
    write(tmp_path, {"mine.jsonl": f'{{"prompt": "A horse"}}\n\n{json.dumps(chat)}\n'})
    assert serving.gate(prompts=tmp_path / "mine.jsonl").status == Status.PASSED
    output = serving.refused("eval", "--prompts", tmp_path / "mine.jsonl", "--args=--mine")
    assert "First difference: mine.jsonl, line 3, greedy, token 1" in output


def test_a_prompt_that_the_release_refuses_is_named_and_is_no_pass(serving, tmp_path):
    write(tmp_path, {"mine.txt": "short\n" + "long " * 1000})
    step = serving.gate(prompts=tmp_path / "mine.txt")
    assert step.status == Status.FAILED and "refuses mine.txt, line 2" in step.detail


def test_arguments_that_would_hide_the_server_are_refused(serving):
    with pytest.raises(SeriesError, match="cannot set --port"):
        serving.gate(args=["--port=1"])


def test_a_declared_change_passes_and_an_undeclared_one_does_not(serving):
    write(serving.model, {"generation_config.json": '{"repetition_penalty": 1.1}'})
    settings = serving.toml.read_text()
    serving.use_the_models_defaults()
    step = serving.gate()
    assert step.status == Status.PASSED and claims(step)["The score drops with the penalty"].gated
    assert serving.gate(args=["--generation-config", "vllm"]).status == Status.PASSED
    serving.toml.write_text(settings)
    assert SAME in failed(serving.gate())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('DEFAULT_SOURCE = "auto"', 'DEFAULT_SOURCE = "none"'),
        (
            "DEFAULTS | request",
            "(DEFAULTS if 'auto' in sys.argv else {'repetition_penalty': 9}) | request",
        ),
    ],
    ids=["defaults-are-ignored", "default-scores-zero"],
)
def test_the_default_must_equal_what_the_pin_declares(serving, old, new):
    serving.use_the_models_defaults()
    serving.plant(old, new)
    found = failed(serving.gate())
    assert "Same outputs with the default" in found and SAME not in found


def test_another_series_is_not_held_to_the_pins_comparisons_and_is_told(serving):
    serving.use_the_models_defaults()
    serving.git("reset", "-q", "--hard", "base")
    step = serving.gate()
    assert step.status == Status.PASSED and "were not run" in step.accuracy.notes[0]


def test_outputs_may_differ_but_must_still_do_no_harm(serving):
    serving.configure('[gate]\noutputs_may_differ = "a faster kernel"\n')
    serving.plant("SCALE = 1.0", "SCALE = 1.05")
    step = serving.gate()
    assert step.status == Status.PASSED and "a faster kernel" in claims(step)[SAME].reason
    serving.plant("SCALE = 1.05", "SCALE = -1")
    assert serving.gate().status == Status.FAILED


def test_a_format_1_pin_keeps_its_claims_and_thresholds(serving):
    serving.replace(serving.toml, "format = 2", "format = 1")
    serving.configure('[accuracy]\nbase_default = "vllm"\n')
    serving.plant('SOURCE = "vllm"', 'SOURCE = "auto"  # The generation_config.json.')
    settings = 'device = "cpu", generation_config = "auto", repetition_penalty = 1.1, fewshot = 0'
    thresholds = serving.root / "ci/thresholds.toml"
    thresholds.write_text(
        f'{thresholds.read_text()}[[score]]\nmodel = "{serving.model}"\ntask = "recall"\n'
        f"samples = 150\nsettings = {{ {settings}, task_version = 1 }}\n"
        'expected = 0.9\ntolerance = 0.03\nsource = "measured"\n'
    )
    step = serving.gate()
    assert failed(step) == {"Score with the default"} and step.status == Status.FAILED
    assert len(claims(step)) == 7
