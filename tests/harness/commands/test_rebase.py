import pytest

from serving_world import LIVE_TEST, SERVER, SERVING_RELEASE
from world import GENERATED, LIMIT_TEST, LIMITS, RELEASE, git, make_sdist, upstream_clone, write


@pytest.fixture
def release(tmp_path):
    return lambda files: make_sdist(tmp_path / "vllm-2.0.tar.gz", RELEASE | GENERATED | files)


def applied(world, pin="2.0"):
    world.ok("apply", "--pin", pin)
    return world.root / "work" / pin / "vllm"


def test_a_clean_rebase_makes_a_new_pin_and_leaves_the_old(series, release):
    before, toml = series.patches(), series.toml.read_bytes()
    output = series.ok("rebase", "--to", release({"vllm/limits.py": "import os\n\n\n" + LIMITS}))
    assert output.count(" clean ") == 2 and "Behaviour was not checked" in output
    assert "import os" in (applied(series) / "vllm/limits.py").read_text()
    assert "limit = 8" in (applied(series) / "vllm/limits.py").read_text()
    assert (series.patches(), series.toml.read_bytes()) == (before, toml)
    assert "exists already" in series.refused("rebase", "--to", release({}))


def test_a_change_stays_out_of_a_look_alike_function(series, release, tmp_path):
    moved = LIMITS.replace("fifth = 5", "fifth = 55")
    both = moved + "\n\n" + LIMITS.replace("chat_limit", "batch_limit")
    control = upstream_clone(tmp_path / "control", **{"vllm/limits.py": both})
    git(control, "am", "--3way", series.patch(1))
    assert "limit = 8" in (control / "vllm/limits.py").read_text().split("batch_limit")[1]

    series.ok("rebase", "--to", release({"vllm/limits.py": both}))
    chat, batch = (applied(series) / "vllm/limits.py").read_text().split("batch_limit")
    assert "limit = 8" in chat and "limit = 16" in batch


def test_patches_that_upstream_has_are_dropped_even_if_one_edits_the_other(world, release):
    world.change_limit()
    world.commit("Lower still", {"vllm/limits.py": LIMITS.replace("16", "4")})
    world.commit("Ours", {"ours": "x\n"})
    world.ok("export")
    files = {"vllm/limits.py": LIMITS.replace("16", "4"), "tests/test_limit.py": LIMIT_TEST}
    assert world.ok("rebase", "--to", release(files)).count("already upstream") == 2
    assert git(applied(world), "log", "--format=%s", "base..") == "Ours"


@pytest.fixture
def conflicted(series, release):
    command = ("rebase", "--to", release({"vllm/limits.py": LIMITS.replace("16", "32")}))
    output = series.refused(*command)
    assert "conflict: vllm/limits.py" in output and "clean" in output
    assert "cherry-pick --continue" in output and "--abort" in output
    assert not (series.pin.parent / "2.0").exists()
    return command, series.work / "rebase/2.0/vllm"


def test_a_conflict_is_resolved_with_ordinary_git(series, conflicted):
    command, repo = conflicted
    write(repo, {"vllm/limits.py": LIMITS.replace("16", "9")})
    assert "not resolved and committed" in series.refused(*command)
    series.ok("clean")
    git(repo, "add", "vllm")
    git(repo, "-c", "core.editor=true", "cherry-pick", "--continue")
    assert "resolved by you" in series.ok(*command)
    assert "limit = 9" in (applied(series) / "vllm/limits.py").read_text()
    assert git(applied(series), "rev-list", "--count", "base..") == "2"


def test_aborting_keeps_what_the_user_had_done(series, conflicted):
    command, repo = conflicted
    write(repo, {"vllm/limits.py": "half resolved"})
    series.ok(*command, "--abort")
    assert not repo.exists()
    assert next(series.work.glob("backups/*/vllm/vllm/limits.py")).read_text() == "half resolved"


def test_a_clones_head_becomes_a_git_pin(series, tmp_path):
    clone = upstream_clone(tmp_path / "clone", NEW="x\n")
    git(clone, "tag", "v2.1.0", "HEAD~")
    name = f"2.1.0+g{git(clone, 'rev-parse', 'HEAD')[:9]}"
    series.ok("rebase", "--to", clone)
    assert git(applied(series, name), "rev-parse", "base^{tree}") == git(
        clone, "rev-parse", "HEAD^{tree}"
    )
    query = "import vllm._version as v, vllm.limits as m; print(v.__version__, m.chat_limit())"
    assert f"{name} 8" in series.ok("run", "--pin", name, "--", "python", "-c", query)


def test_a_target_that_is_nothing(series):
    assert "not a version" in series.refused("rebase", "--to", "no/such/thing", status=2)


@pytest.mark.parametrize(("length", "kept"), [(15, False), (14, True)])
def test_behaviour_drops_a_patch_only_if_the_release_passes_all_its_cases(
    serving, tmp_path, length, kept
):
    shorter = LIVE_TEST.replace("== 16", "== 15")
    write(
        serving.root / "tests/live",
        {"test_short.py": shorter, "test_smoke.py": "def test_x(): pass"},
    )
    serving.plant('"max_tokens", 16', '"max_tokens", 15', "Shorten\n\nLive-Cases: test_short.py")
    serving.ok("export")
    theirs = SERVER.replace(
        "DEFAULTS | request", f'{{"max_tokens": {length}}} | DEFAULTS | request'
    )
    sdist = make_sdist(tmp_path / "vllm-2.0.tar.gz", SERVING_RELEASE | {"vllm/server.py": theirs})
    output = serving.ok("rebase", "--to", sdist, "--behaviour")
    assert f"{int(not kept)} of 1 cases pass" in output
    assert bool(list(serving.root.glob("patches/2.0/*.patch"))) == kept
