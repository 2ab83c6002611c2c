"""Files that released commits wrote still open whole.

Those of 1d32f0f are in released/, and those of each later release in a folder of its name there.
"""

import json
import shutil
import tomllib
from pathlib import Path

import msgspec
import pytest

from installed_world import Installation
from vllm_series.checks.accuracy import thresholds
from vllm_series.checks.pipeline import STEP_KINDS
from vllm_series.engine.report import html, junit, store
from vllm_series.pins import defaults
from vllm_series.pins.pin import Pin
from world import GENERATED, LIMITS, RELEASE, World, git, make_sdist, write

pytestmark = pytest.mark.slow

RELEASED = Path(__file__).with_name("released")
SECOND = RELEASED / "46ac3a7"
THIRD = RELEASED / "0df6566"
EACH_RELEASE = pytest.mark.parametrize("folder", [RELEASED, SECOND], ids=["1d32f0f", "46ac3a7"])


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
@pytest.mark.parametrize("folder", [RELEASED, SECOND, THIRD], ids=lambda folder: folder.name)
def test_upstream_toml(name, folder):
    pin = Pin.load(folder / "pins" / name)
    assert_holds(msgspec.to_builtins(pin.config), tomllib.loads(pin.file.read_text()))
    assert [comparison.thresholds for comparison in pin.gate.compare] == ["vllm", "auto", ""]


def test_thresholds():
    path = RELEASED / "thresholds.toml"
    assert_holds(msgspec.to_builtins(thresholds.load(path)), tomllib.loads(path.read_text()))


@pytest.mark.parametrize("folder", [SECOND, THIRD], ids=lambda folder: folder.name)
def test_defaults(folder):
    stored = tomllib.loads((folder / "defaults.toml").read_text())
    assert_holds(msgspec.to_builtins(defaults.load(folder)), stored)


@EACH_RELEASE
def test_report(folder, tmp_path):
    report = store.load(folder, STEP_KINDS)
    store.save(report, tmp_path, STEP_KINDS)
    assert_holds(*(json.loads((f / "report.json").read_text()) for f in (tmp_path, folder)))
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


def test_a_rebase_that_the_second_release_stopped_and_its_json(released, tmp_path):
    files = RELEASE | GENERATED | {"vllm/limits.py": LIMITS.replace("16", "32")}
    sdist = make_sdist(tmp_path / "vllm-2.0.tar.gz", files)
    dry_run = released.run("rebase", "--to", sdist, "--dry-run", "--json")[1].splitlines()[0]
    assert_holds(json.loads(dry_run), json.loads((SECOND / "rebase.json").read_text()))

    released.refused("rebase", "--to", sdist)
    folder = released.work / "rebase/2.0"
    stored = json.loads((SECOND / "progress.json").read_text()) | {"to": str(sdist), "settings": ""}
    stored["verdicts"][1]["behaviour"] = "1 of 1 cases pass: already upstream"
    write(folder, {"progress.json": json.dumps(stored)})
    write(folder / "vllm", {"vllm/limits.py": LIMITS.replace("16", "8")})
    git(folder / "vllm", "add", "--all")
    git(folder / "vllm", "-c", "core.editor=true", "cherry-pick", "--continue")
    assert "with 1 patch" in released.ok("rebase", "--to", sdist)


def test_an_overlay_that_the_second_release_installed_is_replaced_and_removed(released, tmp_path):
    target = Installation(tmp_path / "venv")
    before = target.files()
    assert target.run(SECOND / "overlay.pyz", "install")[0] == 0
    released.commit("Another", {"vllm/new.py": "NEW = 1\n"})
    overlay = released.ok("overlay").splitlines()[-2]
    for command in ("install", "verify", "uninstall"):
        assert target.run(overlay, command)[0] == 0
    assert target.files() == before


def test_a_rebase_that_the_third_release_stopped_and_a_resolution_that_it_saved(released, tmp_path):
    files = RELEASE | GENERATED | {"vllm/limits.py": LIMITS.replace("16", "32")}
    sdist = make_sdist(tmp_path / "vllm-2.0.tar.gz", files)
    released.refused("rebase", "--to", sdist)
    folder = released.work / "rebase/2.0"
    stored = json.loads((THIRD / "progress.json").read_text()) | {"to": str(sdist), "settings": ""}
    write(folder, {"progress.json": json.dumps(stored)})
    git(folder / "vllm", "cherry-pick", "--skip")
    assert "with 1 patch" in released.ok("rebase", "--to", sdist)

    shutil.copytree(THIRD / "resolutions", released.root / "work/.resolutions/1")
    released.ok("rebase", "--to", sdist, "--merge", "--name", "again")
    assert "+    limit = 9" in next(released.root.glob("patches/again/0001*")).read_text()
