"""A project's own live test, with no fixtures, since those take seconds to import."""

import json
import os
import urllib.request
from pathlib import Path

import msgspec

from vllm_series.checks import live
from vllm_series.runtime import server


def test_the_default_length():
    target = msgspec.json.decode(os.environ[live.VARIABLE], type=live.Target)
    with server.start(target.runtime, Path(target.model), [], Path(target.logs, "log")) as running:
        with urllib.request.urlopen(f"{running.url}/v1/completions", b'{"prompt": "a"}') as reply:
            tokens = json.load(reply)["usage"]["completion_tokens"]
        assert tokens == 16
