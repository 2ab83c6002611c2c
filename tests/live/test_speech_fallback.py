"""Whisper transcribes again when its text looks wrong. The limits hold over all its attempts."""

from pathlib import Path

import pytest

from client import HTTP
from setups import SPEECH, Setup, override
from vllm_series.live import MODEL_NAME

BUDGET = 60


def server(name, *args):
    args = (f"--generation-policy.max_request_tokens={BUDGET}", *args)
    return pytest.mark.server(Setup(name, args=args, model=SPEECH.model, context=SPEECH.context))


def attempts(vllm):
    """Returns how many attempts one transcript took, and their tokens."""
    metrics = ("vllm:request_success_total", "vllm:generation_tokens_total")
    before = list(map(vllm.metric, metrics))
    # The penalty makes the model repeat one word, which is what it retries.
    form = {"model": MODEL_NAME, "language": "en", "max_completion_tokens": 40}
    form |= {"ignore_eos": True, "frequency_penalty": -2}
    audio = ("speech.flac", Path(__file__).with_name("speech.flac").read_bytes())
    url = vllm.server.url + "/v1/audio/transcriptions"
    HTTP.post(url, data=form, files={"file": audio}).raise_for_status()
    return [vllm.metric(name) - was for name, was in zip(metrics, before, strict=True)]


@server("speech-budget")
def test_the_attempts_share_the_budget(vllm):
    assert attempts(vllm) == [2, BUDGET]


@server("speech-locked", *override(temperature=0), '--generation-policy.locked=["temperature"]')
def test_a_locked_temperature_allows_one_attempt(vllm):
    assert attempts(vllm) == [1, 40]
