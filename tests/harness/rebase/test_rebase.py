import json
import shlex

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


def resolve(repo, text=None):
    write(repo, {"vllm/limits.py": text or LIMITS.replace("16", "9")})
    git(repo, "add", "vllm")
    git(repo, "-c", "core.editor=true", "cherry-pick", "--continue")


def subjects(world):
    return git(applied(world), "log", "--reverse", "--format=%s", "base..").split("\n")


def test_markers_show_the_base_and_status_shows_the_rebase(series, conflicted):
    assert "|||||||" in (conflicted[1] / "vllm/limits.py").read_text()
    assert "A rebase to 2.0 stopped at patch 1" in series.ok("status")


@pytest.mark.parametrize("finish", [("cherry-pick", "--continue"), ("commit", "-m", "Resolve")])
def test_message_author_and_date_survive_a_resolution(world, release, finish):
    author = ("--author", "A Contributor <a@example.org>", "--date", "2021-03-04T05:06:07-08:00")
    world.change_limit(*author, trailers="# Why\n#123 asked for it.")
    world.ok("export")
    command = ("rebase", "--to", release({"vllm/limits.py": LIMITS.replace("16", "32")}))
    world.refused(*command)
    write(repo := world.work / "rebase/2.0/vllm", {"vllm/limits.py": "LIMIT = 8\n"})
    git(repo, "add", "vllm")
    git(repo, "-c", "core.editor=true", *finish)
    world.ok(*command)
    layout = ("log", "--format=%an %ae %aI%n%B", "base..")
    assert git(applied(world), *layout) == world.git(*layout)


def test_abort_brings_the_conflict_back_and_only_skip_drops_the_patch(series, conflicted):
    command, repo = conflicted
    git(repo, "cherry-pick", "--abort")
    assert "conflicts in vllm/limits.py" in series.refused(*command)
    git(repo, "cherry-pick", "--skip")
    assert "dropped by you" in series.ok(*command)
    assert subjects(series) == ["[Doc] Describe it"]
    assert not list(series.work.glob("backups/*"))


def test_committed_markers_are_refused_until_they_are_gone(series, conflicted):
    command, repo = conflicted
    resolve(repo, (repo / "vllm/limits.py").read_text())
    assert "conflict markers" in series.refused(*command)
    write(repo, {"vllm/limits.py": "LIMIT = 8\n"})
    git(repo, "commit", "-qam", "Take them out")
    series.ok(*command)
    assert len(subjects(series)) == 2


def test_a_patch_exported_while_it_is_stopped_is_carried(series, conflicted):
    command, repo = conflicted
    resolve(repo)
    series.commit("Later", {"later": "x\n"})
    series.ok("export")
    series.replace(series.toml, "fork-only", "other-path")
    series.ok(*command)
    assert subjects(series)[2:] == ["Later"]
    assert "other-path" in (series.root / "patches/2.0/upstream.toml").read_text()


def test_a_resolved_patch_that_has_changed_conflicts_again_and_the_work_is_saved(
    series, conflicted
):
    command, repo = conflicted
    resolve(repo)
    series.replace(series.patch(1), "It was too high.", "New words.")
    output = series.refused(*command)
    assert "has changed since the rebase began" in output
    backup = git(repo, "for-each-ref", "--format=%(refname)", "refs/backup")
    assert "limit = 9" in git(repo, "show", f"{backup}:vllm/limits.py")


def test_another_target_is_refused_and_the_hint_gives_up_with_the_target_gone(
    series, conflicted, tmp_path
):
    command, repo = conflicted
    resolve(repo)
    (tmp_path / "other").mkdir()
    other = make_sdist(tmp_path / "other/vllm-2.0.tar.gz", RELEASE)
    output = series.refused("rebase", "--to", other)
    assert "is another source" in output
    command[2].unlink()
    series.ok(*shlex.split(output.split("give up with `vllm-series ")[1].split("`")[0]))


@pytest.mark.parametrize("work", ["branch", "ignored file"])
def test_what_else_the_repository_holds_is_kept(series, conflicted, work):
    command, repo = conflicted
    resolve(repo)
    git(repo, "branch", "idea") if work == "branch" else write(repo, {"notes.log": "mine"})
    assert "is kept in" in series.ok(*command)
    assert list(series.work.glob("backups/*/vllm/.git"))


def test_a_dry_run_tells_blocked_from_conflict_and_leaves_nothing(world, release):
    world.commit("Both", {"docs/guide.md": "# Ours\n", "vllm/new.py": "1\n", "DCO": "x\n"})
    world.commit("Needs it", {"vllm/new.py": "2\n"})
    world.commit("Undoes part of it", {"DCO": RELEASE["DCO"]})
    world.change_limit()
    world.commit("Merged\n\nUpstream-Status: Merged [https://example.org/1]", {"theirs": "x\n"})
    world.commit("Alone", {"alone": "x\n"})
    world.ok("export")
    world.ok("clean")
    to = release({"docs/guide.md": "# Theirs\n", "vllm/limits.py": "gone\n", "theirs": "x\n"})
    before = set(world.root.rglob("*"))

    child = world.start("rebase", "--to", to, "--dry-run", "--json", stderr=None)
    found = json.loads(child.communicate()[0])

    assert (child.returncode, found["format"], found["to"]) == (1, 1, "2.0")
    verdicts = ["conflict", "blocked", "blocked", "conflict", "already upstream", "clean"]
    assert [patch["verdict"] for patch in found["patches"]] == verdicts
    assert found["patches"][0]["files"] == ["docs/guide.md"] and found["patches"][1]["needs"] == [1]
    assert set(world.root.rglob("*")) == before
    assert "https://example.org/1" in world.refused("rebase", "--to", to, "--dry-run")
    world.ok("rebase", "--to", world.sdist, "--dry-run")
