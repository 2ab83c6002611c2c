"""A speech server under a policy, with its requests logged."""

from functools import partial
from pathlib import Path

import openai
import pytest

from mixed_load import LIMITED
from setups import SPEECH_CAP, SPEECH_LOGGED
from vllm_series.live import MODEL_NAME


@pytest.mark.server(SPEECH_LOGGED)
def test_a_logged_transcription_is_served_and_its_cut_is_counted(vllm):
    audio = Path(__file__).with_name("speech.flac")
    transcribe = partial(
        vllm.openai.audio.transcriptions.create, model=MODEL_NAME, file=audio, language="en"
    )
    assert transcribe(extra_body={"max_completion_tokens": SPEECH_CAP - 1}).text
    with pytest.raises(openai.BadRequestError, match="too few for this transcript"):
        transcribe()
    assert vllm.metric(LIMITED) == 1
