"""Other versions and settings of git, and clones as people have them."""

import os
import shutil
import subprocess

import pytest

from world import commit, git, upstream_clone, write


def wrapped_git(tmp_path, script):
    write(tmp_path, {"bin/git": f"#!/bin/sh\nGIT={shutil.which('git')}\n{script}\n"})
    (tmp_path / "bin/git").chmod(0o755)
    return {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}


@pytest.mark.parametrize(("version", "status"), [("2.32.0", 0), ("2.31.1", 2)])
def test_the_true_minimum_is_checked(world, tmp_path, version, status):
    script = f'[ "$1" = --version ] && echo git version {version} && exit; exec $GIT "$@"'
    found, output = world.run("status", env=wrapped_git(tmp_path, script))
    assert found == status and ("2.32 or newer" in output) == bool(status)


def test_the_defaults_announced_for_git_3(series, tmp_path):
    head = series.git("rev-parse", "HEAD")
    script = 'GIT_DEFAULT_HASH=sha256 exec $GIT -c safe.bareRepository=explicit "$@"'
    env = wrapped_git(tmp_path, script) | {"XDG_CACHE_HOME": str(tmp_path / "cold")}
    series.fresh(env=env)
    assert series.git("rev-parse", "HEAD") == head
    fork = upstream_clone(tmp_path / "fork")
    commit(fork, "More", {"more": "x\n"})
    series.ok("import", "--from", fork, "--range", "HEAD~..HEAD", env=env)
    series.ok("export", env=env)
    series.ok("rebase", "--to", fork, env=env)


@pytest.fixture
def fork(tmp_path):
    clone = upstream_clone(tmp_path / "fork")
    commit(clone, "First", {"ours": "1\n"})
    commit(clone, "Second", {"ours": "2\n"})
    return clone


def use(world, clone):
    world.ok("pr", "--patch=2", "--upstream", clone)
    world.ok("rebase", "--to", clone)
    assert "Added 2 commits" in world.ok("import", "--from", clone, "--range", "HEAD~2..HEAD")


def test_a_partial_clone(series, fork, tmp_path):
    git(fork, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "-q", "--filter=blob:none", "--no-checkout", fork.as_uri(), "partial")
    assert "?" in git(tmp_path / "partial", "rev-list", "--objects", "--missing=print", "HEAD")
    use(series, tmp_path / "partial")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a clone to another account")
def test_a_clone_of_another_account_needs_the_users_own_safe_directory(series, fork):
    subprocess.run(["chown", "-R", "12345", fork], check=True)
    own = subprocess.run(["git", "status"], cwd=fork, capture_output=True, text=True)
    if own.returncode:  # git began to check the owner in 2.35.2, and in mended older versions.
        assert own.stderr.splitlines()[0] in series.refused("rebase", "--to", fork, status=2)
    git(series.root, "config", "--global", "safe.directory", fork)
    use(series, fork)


def test_escape_codes_in_a_subject_are_shown_as_text(world):
    world.commit("Clear \x1b[2J the screen \x9b", {"docs/guide.md": "x\n"})
    output = world.ok("status") + world.refused("apply") + world.ok("prove")
    assert "\x1b" not in output and "\x9b" not in output and r"Clear \x1b[2J" in output
