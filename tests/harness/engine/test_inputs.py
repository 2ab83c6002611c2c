import json
import os
from pathlib import Path

import pytest

from vllm_series.engine import inputs as module
from vllm_series.engine.inputs import Inputs
from vllm_series.system import fingerprints
from world import write


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    write(tmp_path, {"own/a.txt": "a", "vllm/a.txt": "a"})
    monkeypatch.chdir(tmp_path)
    return Inputs(tmp_path / "work/inputs")


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["--x", "own/a.txt"], lambda words: words[1]),
        (["--x=own"], lambda words: words[0][4:] + "/a.txt"),
        (["--lora-modules", "first=own"], lambda words: words[1][6:] + "/a.txt"),
        (
            ["--x", '{"y": [{"path": "own"}]}'],
            lambda w: json.loads(w[1])["y"][0]["path"] + "/a.txt",
        ),
    ],
)
def test_a_path_in_an_argument_becomes_a_copy_named_for_its_content(inputs, tmp_path, words, named):
    first = inputs.arguments(words)
    write(tmp_path, {"own/a.txt": "b"})
    assert Path(named(first)).read_text() == "a" and not inputs.unhashable
    assert Inputs(inputs.folder).arguments(words) != first
    write(tmp_path, {"own/a.txt": "a"})
    assert Inputs(inputs.folder).arguments(words) == first


def test_other_arguments_stay_as_they_are(inputs):
    words = ["--generation-config", "vllm", "--x=1.5", '{"a":  "b"}', "--flag", "x" * 5000, ""]
    assert inputs.arguments(words) == words and not inputs.unhashable


def test_a_large_file_is_watched_and_not_copied(inputs, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "_LARGEST_COPY", 0)
    assert (inputs.copy(tmp_path / "own") / "a.txt").is_symlink() and not inputs.changed()
    write(tmp_path, {"own/a.txt": "b"})
    write(tmp_path, {"own/a.txt": "a"})
    os.utime(tmp_path / "own/a.txt", (1, 1))
    assert inputs.changed() == [f"the large files of {tmp_path / 'own'}"]


def test_a_file_is_hashed_again_although_its_size_and_time_are_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "_SETTLING_NS", -(10**9))
    path = tmp_path / "folder/a"
    write(tmp_path, {"folder/a": "1"})
    os.utime(path, (1, 1))
    before = fingerprints.of([path.parent]).content
    changed_at = path.stat().st_ctime_ns
    while path.stat().st_ctime_ns == changed_at:
        path.write_text("2")
        os.utime(path, (1, 1))
    assert fingerprints.of([path.parent]).content != before


def test_relative_links_are_followed_and_broken_ones_left_out(inputs, tmp_path):
    """A model in the Hugging Face cache is a folder of relative links."""
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").symlink_to("../own/a.txt")
    (tmp_path / "model/gone.json").symlink_to("../own/gone.txt")
    copy = inputs.copy(tmp_path / "model")
    assert {path.name: path.read_text() for path in copy.iterdir()} == {"config.json": "a"}
