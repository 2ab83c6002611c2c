"""Files that commit 1d32f0f wrote, kept unchanged in released/, still open whole."""

import json
import shutil
import tomllib
from pathlib import Path

import msgspec
import pytest

from vllm_series.checks.accuracy import thresholds
from vllm_series.pins.pin import Pin
from vllm_series.report import html, junit, store
from world import GENERATED, LIMITS, RELEASE, World, git, make_sdist, write

RELEASED = Path(__file__).with_name("released")


def assert_holds(loaded, stored):
    """Every value that was stored has been loaded, whatever defaults were added."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_holds(loaded[key], value)
    elif isinstance(stored, list):
        for ours, theirs in zip(loaded, stored, strict=True):
            assert_holds(ours, theirs)
    else:
        assert loaded == stored


@pytest.mark.parametrize("name", ["0.6.6.post1", "0.35.0"])
def test_upstream_toml(name):
    pin = Pin.load(RELEASED / "pins" / name)
    assert_holds(msgspec.to_builtins(pin.config), tomllib.loads(pin.file.read_text()))
    assert [comparison.thresholds for comparison in pin.gate.compare] == ["vllm", "auto", ""]


def test_thresholds():
    path = RELEASED / "thresholds.toml"
    assert_holds(msgspec.to_builtins(thresholds.load(path)), tomllib.loads(path.read_text()))


def test_report():
    report = store.load(RELEASED)
    assert_holds(msgspec.to_builtins(report), json.loads((RELEASED / "report.json").read_text()))
    claim = report.steps[-1].accuracy.claims[0].name
    assert claim in html.render(report) and claim.encode() in junit.render(report)


@pytest.fixture
def released(tmp_path):
    """A checkout of the released patch files. They give the same commit ids as they did then."""
    world = World(tmp_path / "project")
    for patch in RELEASED.glob("*.patch"):
        shutil.copy(patch, world.pin)
    world.ok("apply")
    return world


def test_the_record_of_a_checkout(released):
    record = json.loads((RELEASED / "vllm-series.json").read_text())
    assert released.git("rev-parse", "base", "HEAD").split() == [record["base"], record["tip"]]
    shutil.copy(RELEASED / "vllm-series.json", released.checkout / ".git")
    # The stand-in's archive, and so its hash, depends on the zlib that compresses it.
    path = released.checkout / ".git/vllm-series.json"
    released.replace(path, record["base_key"], f"1.0-{released.sha256}")
    before = released.patches()
    released.commit("A third", {"third": "x\n"})
    released.ok("export")
    assert len(released.patches()) == 3 and released.patches().items() > before.items()


def test_a_stopped_rebase(released, tmp_path):
    files = RELEASE | GENERATED | {"vllm/limits.py": LIMITS.replace("16", "32")}
    command = ("rebase", "--to", make_sdist(tmp_path / "vllm-2.0.tar.gz", files))
    released.refused(*command)
    folder, progress = released.work / "rebase/2.0", RELEASED / "progress.json"
    shutil.copy(progress, folder)
    repo = folder / "vllm"
    git(repo, "cherry-pick", "--abort")  # That release left a cherry-pick of the one commit.
    git(repo, "cherry-pick", json.loads(progress.read_text())["verdicts"][0]["commit"], check=False)

    write(repo, {"vllm/limits.py": LIMITS.replace("16", "8")})
    git(repo, "add", "--all")
    git(repo, "-c", "core.editor=true", "cherry-pick", "--continue")
    assert "resolved by you" in released.ok(*command)
    assert [p.name for p in sorted(released.root.glob("patches/2.0/*.patch"))] == list(
        released.patches()
    )
