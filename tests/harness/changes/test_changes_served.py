"""`changes` on the stand-in's servers, each side with its own release."""

import json

import pytest

from serving_world import SERVER, SERVING_RELEASE
from world import make_sdist


def kinds(serving, tmp_path, old, new):
    assert old in SERVER
    files = SERVING_RELEASE | {"vllm/server.py": SERVER.replace(old, new)}
    serving.ok("rebase", "--to", make_sdist(tmp_path / "vllm-2.0.tar.gz", files))
    status, _ = serving.run("changes", "--to", "2.0", "--limit", "60")
    found = json.loads((serving.work / "changes/changes.json").read_text())["changes"]
    assert status == bool(found)
    return {one["kind"] for one in found}


@pytest.mark.parametrize(
    ("scale", "expected"), [("1.0", set()), ("1.0001", set()), ("1.3", {"output"})]
)
def test_other_outputs_are_a_change_and_rounding_is_none(serving, tmp_path, scale, expected):
    assert kinds(serving, tmp_path, "SCALE = 1.0", f"SCALE = {scale}") == expected


def test_a_release_against_itself_reports_nothing(serving):
    assert "Nothing that was compared" in serving.ok("changes", "--to", "1.0", "--limit", "60")
