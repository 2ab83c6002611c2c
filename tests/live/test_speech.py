"""Transcription and translation, with a real Whisper model. eSpeak NG spoke speech.flac."""

import json
from pathlib import Path

import pytest

from client import HTTP
from routes import SPEECH_ROUTES, unknown_routes
from setups import SPEECH, SPEECH_CAP
from vllm_series.live import MODEL_NAME

pytestmark = pytest.mark.server(SPEECH)


def transcribe(vllm, route, asked, **fields):
    form = {"model": MODEL_NAME, "language": "en", "max_completion_tokens": asked, **fields}
    audio = ("speech.flac", Path(__file__).with_name("speech.flac").read_bytes())
    return HTTP.post(vllm.server.url + route, data=form, files={"file": audio})


@pytest.mark.parametrize("route", SPEECH_ROUTES)
def test_a_transcript_that_is_cut_is_an_error(vllm, route):
    assert transcribe(vllm, route, 2).json()["text"]
    reply = transcribe(vllm, route, 100)
    assert reply.status_code == 400
    assert f"max_output_tokens limit allows {SPEECH_CAP}" in reply.text


@pytest.mark.parametrize("route", SPEECH_ROUTES)
@pytest.mark.parametrize(("asked", "served"), [(100, SPEECH_CAP), (2, 2)])
def test_the_cap_holds(vllm, route, asked, served):
    reply = transcribe(vllm, route, asked, stream=True, stream_include_usage=True)
    events = [json.loads(line[6:]) for line in reply.text.splitlines() if line[:7] == "data: {"]
    assert events, reply.text
    assert events[-1]["usage"]["completion_tokens"] == served


def test_every_route_of_a_speech_server_is_covered(vllm):
    assert unknown_routes(vllm) == set()
