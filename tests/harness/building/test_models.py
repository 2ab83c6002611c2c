"""Downloading a model with the real Hub client, from a small Hub on loopback."""

import hashlib
import http.server
import json
import os
import subprocess
import sys
import threading
from pathlib import Path
from urllib.parse import urlparse

import pytest

from vllm_series.build import models
from vllm_series.engine.inputs import Inputs
from vllm_series.system import files
from world import ROOT

pytestmark = pytest.mark.slow

MODEL = "some/model"
SERVED = "a" * 40
NEWER = "b" * 40
FETCH = """import sys, time
time.sleep = lambda _: None  # The client waits a minute and more for a busy Hub.
from vllm_series.build import models
print(models.fetch(sys.argv[1]))
"""


class Hub(http.server.ThreadingHTTPServer):
    """It has the files of one commit. `described` is the commit that it says `main` is at."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.described = SERVED
        self.is_gated = self.is_busy = False
        self.files = {"config.json": b"{}", "model.safetensors": b"weights"}

    def pages(self):
        api = f"/api/models/{MODEL}"
        about = {"id": MODEL, "siblings": [{"rfilename": name} for name in self.files]}
        tree = [
            {"type": "file", "path": name, "size": len(data), "oid": digest(data)}
            for name, data in self.files.items()
        ]
        as_json = {
            api: about | {"sha": self.described},
            f"{api}/revision/main": about | {"sha": self.described},
            f"{api}/revision/{SERVED}": about | {"sha": SERVED},
            f"{api}/tree/{SERVED}": tree,
        }
        return {path: json.dumps(page).encode() for path, page in as_json.items()} | {
            f"/{MODEL}/resolve/{revision}/{name}": data
            for revision in ("main", "v1", SERVED)
            for name, data in self.files.items()
        }


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.page = self.server.pages().get(urlparse(self.path).path, b"")
        if self.server.is_gated or (self.server.is_busy and self.path.startswith("/api/")):
            self.page = b""
            self.send_response(401 if self.server.is_gated else 503)
            if self.server.is_gated:
                self.send_header("X-Error-Code", "GatedRepo")
                self.send_header("X-Error-Message", "Accept the licence first")
            self.end_headers()
            return
        self.send_response(200 if self.page else 404)
        if self.path.startswith(f"/{MODEL}/resolve/") and not self.page:
            lacking = "Revision" if "/v2/" in self.path else "Entry"
            self.send_header("X-Error-Code", f"{lacking}NotFound")
        self.send_header("X-Repo-Commit", SERVED)
        self.send_header("ETag", digest(self.page))
        self.send_header("Content-Length", str(len(self.page)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.page)


def digest(data):
    return hashlib.sha1(data).hexdigest()


@pytest.fixture
def hub():
    with Hub() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def fetch(hub, tmp_path):
    def run(model=MODEL, *, offline=False):
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        env |= {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_OFFLINE": str(int(offline)),
            "XDG_CACHE_HOME": str(tmp_path / "cache"),
            "no_proxy": "127.0.0.1",
        }
        command = [sys.executable, "-c", FETCH, model]
        return subprocess.run(
            command, env=env | {"PYTHONPATH": str(ROOT / "harness")}, capture_output=True, text=True
        )

    return run


def files_of(done):
    assert done.returncode == 0, done.stderr
    folder = Path(done.stdout.strip())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files.files_under(folder)}


@pytest.mark.parametrize("described", [SERVED, NEWER], ids=["in-step", "files-are-behind"])
def test_a_model_comes_whole_from_a_mirror_and_then_from_the_cache(hub, fetch, described):
    hub.described = described
    assert files_of(fetch()) == hub.files
    assert files_of(fetch(offline=True)) == hub.files


def test_an_adapter_needs_no_config_json(hub, fetch):
    hub.files = {"adapter_config.json": b"{}", "adapter_model.safetensors": b"weights"}
    assert files_of(fetch()) == hub.files


def test_a_model_that_the_hub_lacks_is_named(fetch):
    assert "other/model is not a folder, and could not be downloaded" in fetch("other/model").stderr


def test_a_run_keeps_its_model_when_the_hub_moves_on(tmp_path, monkeypatch):
    commits = [tmp_path / SERVED, tmp_path / NEWER]
    for commit in commits:
        files.write(commit / "config.json", commit.name)
    monkeypatch.setattr(models, "download", lambda _: commits.pop(0))
    run = Inputs(tmp_path / "run")
    assert [(run.model(MODEL) / "config.json").read_text() for _ in range(2)] == [SERVED] * 2
    assert (Inputs(tmp_path / "next").model(MODEL) / "config.json").read_text() == NEWER


def test_settings_in_a_subfolder_come_too_and_another_copy_of_the_weights_does_not(hub, fetch):
    wanted = hub.files | {"1_Pooling/config.json": b"{}"}
    hub.files = wanted | {"fp32/model.safetensors": b"more"}
    assert files_of(fetch()) == wanted


def test_a_model_with_no_weights_is_an_error(hub, fetch):
    hub.files = {"config.json": b"{}", "model.gguf": b"weights"}
    assert "the Hub gave no weights for some/model" in fetch().stderr


def test_a_hub_that_cannot_list_the_files_is_an_error(hub, fetch):
    hub.is_busy = True
    assert "UsageError" in fetch().stderr


def test_a_gated_model_gets_the_hubs_own_explanation(hub, fetch):
    hub.is_gated = True
    assert "some/model is gated: Accept the licence first" in fetch().stderr


def test_the_revision_in_the_servers_arguments_is_the_one_that_is_fetched(hub, fetch):
    assert files_of(fetch(models.at_revision(MODEL, ["--revision", "v1"]))) == hub.files
    assert fetch(models.at_revision(MODEL, ["--revision=v2"])).returncode
