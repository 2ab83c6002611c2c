"""`clean` means that a patch holds together on the new release, not only that it applies."""

import json

import pytest

from world import GENERATED, LIMITS, RELEASE, git, make_sdist, write

CONFIG = "class Config:\n    some_field = 1\n"
READER = "def read(config):\n    return config.some_field\n"
HELPER = "\n\ndef helper():\n    return 1\n"
CONFLICTING = {"vllm/limits.py": LIMITS.replace("16", "32")}


@pytest.fixture
def release(tmp_path):
    return lambda files: make_sdist(tmp_path / "vllm-2.0.tar.gz", RELEASE | GENERATED | files)


def preview(world, to):
    output = world.run("rebase", "--to", to, "--dry-run", "--json")[1]
    return json.JSONDecoder().raw_decode(output, output.index("{"))[0]["patches"]


def verdicts(world, to):
    return [(patch["verdict"], patch["needs"]) for patch in preview(world, to)]


def go_on(repo):
    git(repo, "add", "vllm")
    git(repo, "-c", "core.editor=true", "cherry-pick", "--continue")


@pytest.fixture
def dependent(world):
    """Patch 2 is in a file of its own, and uses what patch 1 defines."""
    world.commit("Define", {"vllm/limits.py": LIMITS.replace("16", "8") + HELPER})
    world.commit("Use", {"vllm/user.py": "from vllm.limits import helper\n\nhelper()\n"})
    world.ok("export")
    return world


def test_a_patch_is_blocked_by_the_one_whose_name_it_uses(dependent, release):
    assert verdicts(dependent, release({})) == [("clean", []), ("clean", [])]
    assert verdicts(dependent, release(CONFLICTING)) == [("conflict", []), ("blocked", [1])]


@pytest.mark.parametrize("mend", [True, False])
def test_a_broken_patch_stops_the_rebase_until_it_is_mended_or_dropped(dependent, release, mend):
    command = ("rebase", "--to", release(CONFLICTING))
    repo = dependent.work / "rebase/2.0/vllm"
    dependent.refused(*command)
    git(repo, "cherry-pick", "--skip")
    output = dependent.refused(*command)
    assert "broken: vllm/user.py" in output and "helper" in output
    if mend:
        write(repo, {"vllm/user.py": "VALUE = 1\n"})
        go_on(repo)
    else:
        git(repo, "cherry-pick", "--skip")
    assert f"with {int(mend)} patch" in dependent.ok(*command)


def test_a_resolution_that_does_not_compile_is_refused_and_its_mend_joins_it(dependent, release):
    command = ("rebase", "--to", release(CONFLICTING))
    repo = dependent.work / "rebase/2.0/vllm"
    dependent.refused(*command)
    write(repo, {"vllm/limits.py": LIMITS + HELPER.replace("()", "(a=1, a=2)")})
    go_on(repo)
    assert "does not hold together" in dependent.refused(*command)
    write(repo, {"vllm/limits.py": LIMITS + HELPER})
    git(repo, "commit", "-am", "Mend")
    assert "with 2 patches" in dependent.ok(*command)


def test_an_attribute_of_an_untyped_object_that_the_release_removed(world, release, tmp_path):
    with_field = RELEASE | GENERATED | {"vllm/config.py": CONFIG}
    world.ok("rebase", "--to", make_sdist(tmp_path / "vllm-1.5.tar.gz", with_field))
    world.ok("apply", "--pin", "1.5")
    checkout = world.root / "work/1.5/vllm"
    write(checkout, {"vllm/reader.py": READER})
    git(checkout, "add", "vllm")
    git(checkout, "commit", "-m", "Read it")
    command = ("rebase", "--pin", "1.5", "--dry-run", "--to")

    world.ok(*command, release({"vllm/config.py": CONFIG}))
    output = world.refused(*command, release({"vllm/config.py": CONFIG.replace("some", "other")}))
    assert "broken: vllm/reader.py" in output and "some_field" in output


def test_a_conflict_with_the_same_change_upstream_says_so(dependent, release):
    advice = "drop the patch"
    assert advice not in dependent.refused("rebase", "--dry-run", "--to", release(CONFLICTING))
    same = LIMITS.replace("16", "8") + HELPER.replace("():", "():\n    # Theirs.")
    to = release({"vllm/limits.py": same})
    assert preview(dependent, to)[0].items() >= {("verdict", "conflict"), ("upstream_share", 1)}
    assert advice in dependent.refused("rebase", "--dry-run", "--to", to)
