"""A pin that follows another stores only what differs, and gets each change of its leader's."""

import tomllib

import pytest

from vllm_series.pins.pin import Pin
from world import GENERATED, LIMITS, RELEASE, commit, git, make_sdist

SHIFTED = "import os\n\n\n" + LIMITS


class Pins:
    """1.0 follows 2.0, whose limits.py is three lines longer."""

    def __init__(self, world, tmp_path, limits=SHIFTED):
        self.world = world
        files = RELEASE | GENERATED | {"vllm/limits.py": limits}
        world.ok("rebase", "--to", make_sdist(tmp_path / "vllm-2.0.tar.gz", files), "--lead")
        world.ok("apply", "--pin", "2.0")
        self.leader = world.root / "work/2.0/vllm"

    def amend_limit(self, old, new):
        text = (self.leader / "vllm/limits.py").read_text().replace(old, new)
        commit(self.leader, "fixup! [Frontend] Lower the limit", {"vllm/limits.py": text})
        git(self.leader, "-c", "core.editor=true", "rebase", "-i", "--autosquash", "base")

    def follower_has(self, path):
        self.world.fresh()
        return (self.world.checkout / path).read_text()


@pytest.fixture
def pins(series, tmp_path):
    return Pins(series, tmp_path)


def test_a_follower_stores_no_patch_and_applies_as_before(series, tmp_path):
    before, whole = series.history(), series.patches()
    Pins(series, tmp_path)
    assert series.patches() == {}
    assert tomllib.loads(series.toml.read_text()).keys() >= {"follows", "sdist"}
    assert "backends" not in series.toml.read_text() and not list(series.pin.glob("*.lock"))
    series.fresh()
    assert series.history() == before

    series.ok("export", "--to", tmp_path / "copy")
    assert {path.name: path.read_bytes() for path in tmp_path.glob("copy/*.patch")} == whole
    series.ok("apply", "--pin", "copy", "--patches", tmp_path / "copy")


def test_latest_is_the_newest_pin(pins):
    assert "vLLM 2.0" in pins.world.ok("apply", "--pin", "latest")


def test_a_change_and_a_new_patch_are_made_once(pins):
    pins.amend_limit("limit = 8", "limit = 7")
    commit(pins.leader, "Add a file", {"vllm/new.py": "NEW = 1\n"})
    pins.world.ok("export", "--pin", "2.0")
    assert pins.follower_has("vllm/limits.py") == LIMITS.replace("16", "7")
    assert pins.follower_has("vllm/new.py") == "NEW = 1\n" and pins.world.patches() == {}


def test_a_patch_that_the_leader_drops_goes(pins):
    git(pins.leader, "reset", "--hard", "HEAD~")
    pins.world.ok("export", "--pin", "2.0")
    assert pins.follower_has("docs/guide.md") == RELEASE["docs/guide.md"]


def test_a_change_that_does_not_carry_is_named_until_it_is_dealt_with(pins):
    world = pins.world
    pins.amend_limit("import os", "import sys")
    output = world.refused("export", "--pin", "2.0")
    assert "1.0 lacks the latest change to the patch lower-the-limit" in output
    assert "+import sys" in next(world.root.glob("patches/2.0/0001*")).read_text()
    assert pins.follower_has("vllm/limits.py") == LIMITS.replace("16", "8")
    assert "lacks the latest change" in world.ok("status")
    world.refused("export", "--pin", "2.0")
    world.ok("export", "--force")
    world.ok("export", "--pin", "2.0")


def test_a_followers_own_patch_is_stored_for_it_alone_and_survives(pins):
    world = pins.world
    world.commit("Only here", {"vllm/old.py": "OLD = 1\n"})
    world.ok("export")
    pins.amend_limit("limit = 8", "limit = 7")
    world.ok("export", "--pin", "2.0")
    assert list(world.patches()) == ["0003-only-here.patch"]
    assert pins.follower_has("vllm/old.py") and "= 7" in pins.follower_has("vllm/limits.py")


def test_a_leaders_files_that_came_without_the_followers_are_not_taken_silently(pins):
    world = pins.world
    record = (world.pin / "series.toml").read_bytes()
    pins.amend_limit("limit = 8", "limit = 9")
    world.ok("export", "--pin", "2.0")
    (world.pin / "series.toml").write_bytes(record)
    assert "no longer give the tree" in world.refused("apply", "--force")
    world.ok("export", "--pin", "2.0")
    assert "limit = 9" in pins.follower_has("vllm/limits.py")


def test_a_follower_can_leave_a_name_out_of_a_list(pins):
    assert Pin.load(pins.world.pin).config.local_paths == ["fork-only"]
    pins.world.replace(
        pins.world.toml, "follows =", 'without = [["local_paths", "fork-only"]]\nfollows ='
    )
    assert not Pin.load(pins.world.pin).config.local_paths


def test_a_circle_and_a_missing_leader_are_refused(pins):
    world = pins.world
    assert "cannot follow" in world.refused("export", "--pin", "2.0", "--follow", "1.0", status=2)
    (world.root / "patches/2.0").rename(world.root / "gone")
    assert "2.0" in world.refused("apply")


def test_a_change_that_uses_what_only_the_leaders_release_has_is_named(series, tmp_path):
    pins = Pins(series, tmp_path, limits="NEWER = 1\n\n\n" + LIMITS)
    pins.amend_limit("limit = 8", "limit = unfinished")
    series.ok("export", "--pin", "2.0")
    pins.amend_limit("limit = unfinished", "limit = NEWER")
    output = series.refused("export", "--pin", "2.0")
    assert "1.0, patch 1: vllm/limits.py:5" in output and "NEWER" in output
    assert "limit = NEWER" in next(series.root.glob("patches/2.0/0001*")).read_text()
    pins.amend_limit("limit = NEWER", "limit = 1")
    series.ok("export", "--pin", "2.0")
