"""Following a branch of upstream's repository, and dropping the backports that it has."""

import json
import shutil
import tomllib

import pytest

from world import LIMITS, World, commit, git, upstream_clone

FIXED = {"vllm/limits.py": LIMITS.replace("16", "8")}


@pytest.fixture
def upstream(tmp_path):
    made = upstream_clone(tmp_path / "upstream")
    git(made, "tag", "v1.0")
    return made


@pytest.fixture
def clone(upstream, tmp_path):
    git(tmp_path, "clone", "-q", upstream, "clone")
    return tmp_path / "clone"


def source_of(world, name):
    return tomllib.loads((world.root / "patches" / name / "upstream.toml").read_text())["git"]


def test_a_pin_on_a_branch_moves_in_place_and_a_colleague_can_use_it(
    series, upstream, clone, tmp_path
):
    series.ok("rebase", "--to", f"{clone}@main", "--name", "main")
    commit(upstream, "More", {"vllm/more.py": "MORE = 1\n"})
    git(clone, "fetch", "-q")
    move = ("rebase", "--pin", "main", "--to", f"{clone}@origin/main", "--name", "main")
    assert "exists already" in series.refused(*move)
    series.ok(*move, "--update")
    assert source_of(series, "main")["commit"] == git(upstream, "rev-parse", "HEAD")
    assert len(list(series.root.glob("work/main/backups/*/*.patch"))) == 2

    shutil.rmtree(clone)
    colleague = World(tmp_path / "colleague")
    shutil.copytree(series.root / "patches/main", colleague.root / "patches/main")
    colleague.ok("apply", "--pin", "main", env={"XDG_CACHE_HOME": str(tmp_path / "theirs")})
    checkout = colleague.root / "work/main/vllm"
    assert (checkout / "vllm/more.py").exists() and "= 8" in (
        checkout / "vllm/limits.py"
    ).read_text()


def test_an_unknown_ref_and_a_shallow_clone_are_named(series, upstream, tmp_path):
    assert "no commit, tag or branch 'nope'" in series.refused(
        "rebase", "--to", f"{upstream}@nope", status=2
    )
    commit(upstream, "More", {"more": "x\n"})
    git(tmp_path, "clone", "-q", "--depth=1", upstream.as_uri(), "shallow")
    assert "--unshallow" in series.refused("init", "--version", tmp_path / "shallow", status=2)
    assert [path.name for path in series.root.glob("patches/*")] == ["1.0"]


def test_init_takes_a_tag(world, upstream):
    commit(upstream, "More", {"more": "x\n"})
    world.ok("init", "--version", f"{upstream}@v1.0", "--name", "tagged")
    assert source_of(world, "tagged")["commit"] == git(upstream, "rev-parse", "v1.0")


@pytest.fixture
def backported(world, upstream):
    commit(upstream, "Lower the limit (#12)", FIXED)
    world.ok("import", "--from", upstream, "--range", "v1.0..main", "--backport")
    world.ok("export")
    return world


def verdict(world, to):
    output = world.run("rebase", "--to", to, "--dry-run", "--json")[1]
    return json.JSONDecoder().raw_decode(output, output.index("{"))[0]["patches"][0]


def test_a_backport_records_its_commit_and_status_lists_it(backported, upstream):
    assert f"Upstream-Status: Backport [{git(upstream, 'rev-parse', 'HEAD')}" in (
        backported.patch(1).read_text()
    )
    assert "Backport" in backported.ok("status")


def test_a_backport_is_dropped_once_its_commit_is_in_the_history(backported, upstream):
    fix = git(upstream, "rev-parse", "HEAD")
    commit(upstream, "Rewrite it", {"vllm/limits.py": "LIMIT = 8\n"})
    assert verdict(backported, f"{upstream}@v1.0")["verdict"] == "clean"
    assert verdict(backported, upstream)["verdict"] == "already upstream"
    assert fix[:7] in backported.ok("rebase", "--to", upstream, "--dry-run")


def test_a_backport_that_upstream_reverted_is_kept(backported, upstream):
    git(upstream, "revert", "--no-edit", "HEAD")
    assert verdict(backported, upstream)["verdict"] == "clean"
    commit(upstream, "Rewrite it", {"vllm/limits.py": "LIMIT = 16\n"})
    assert verdict(backported, upstream)["verdict"] == "conflict"
