"""`rebase` explains each conflict, and with --merge resolves the dull ones."""

import json

import pytest

from world import GENERATED, LIMITS, RELEASE, git, make_sdist, write

NEXT_LINE = LIMITS.replace("third = 3", "third = 33")
SAME_LINE = LIMITS.replace("16", "32")
FILLER = "".join(f"VALUE_{n} = {n}\n" for n in range(60))


@pytest.fixture
def release(tmp_path):
    def make(files):
        kept = {k: v for k, v in (RELEASE | GENERATED | files).items() if v is not None}
        return make_sdist(tmp_path / "vllm-2.0.tar.gz", kept)

    return make


@pytest.fixture
def lowered(world):
    world.commit("Lower it", {"vllm/limits.py": LIMITS.replace("16", "8")})
    world.ok("export")
    return world


def preview(world, to, *options):
    output = world.run("rebase", "--to", to, "--dry-run", "--json", *options)[1]
    return json.JSONDecoder().raw_decode(output, output.index("{"))[0]["patches"]


def carried(world, path, pin="2.0"):
    world.ok("apply", "--pin", pin)
    return (world.root / "work" / pin / "vllm" / path).read_text()


def test_a_neighbouring_edit_is_explained_and_left(lowered, release):
    (patch,) = preview(lowered, release({"vllm/limits.py": NEXT_LINE}), "--merge")
    (why,) = patch["conflicts"]
    assert (patch["verdict"], why["cause"], why["lines"]) == ("conflict", "neighbouring lines", 2)
    assert why["functions"] == ["chat_limit"] and "+    third = 33" in why["upstream_change"]


def test_imports_are_merged_only_when_asked_and_are_shown(world, release):
    world.commit("Ask", {"vllm/limits.py": "import os\n" + LIMITS.replace("16", "os.cpu_count()")})
    world.ok("export")
    to = release({"vllm/limits.py": "import sys\n" + LIMITS})
    assert preview(world, to)[0]["verdict"] == "conflict"
    output = world.ok("rebase", "--to", to, "--merge")
    assert "merged: vllm/limits.py" in output
    assert "import os" in output.partition("Review the merge of patch 1")[2]
    expected = "import os\nimport sys\n" + LIMITS.replace("16", "os.cpu_count()")
    assert carried(world, "vllm/limits.py") == expected


@pytest.mark.parametrize(
    ("files", "cause"),
    [({"vllm/limits.py": SAME_LINE}, "same code"), ({"vllm/limits.py": None}, "gone")],
)
def test_a_real_conflict_stays_and_says_why(lowered, release, files, cause):
    (patch,) = preview(lowered, release(files), "--merge")
    assert (patch["verdict"], patch["conflicts"][0]["cause"]) == ("conflict", cause)


@pytest.mark.parametrize("left_behind", ["OTHER = 1\n", None])
def test_a_function_that_moved_is_pointed_at_and_not_followed(lowered, release, left_behind):
    to = release({"vllm/limits.py": left_behind, "vllm/moved.py": f"{FILLER}\n\n{LIMITS}"})
    (patch,) = preview(lowered, to, "--merge")
    (why,) = patch["conflicts"]
    assert (patch["verdict"], why["cause"], why["moved_to"]) == (
        "conflict",
        "moved",
        ["vllm/moved.py"],
    )


def test_a_function_with_two_new_homes_is_not_followed(lowered, release):
    homes = {f"vllm/{name}.py": FILLER + LIMITS for name in ("one", "two")}
    to = release({"vllm/limits.py": "OTHER = 1\n", **homes})
    assert preview(lowered, to, "--merge")[0]["verdict"] == "conflict"


def test_a_merge_that_does_not_hold_together_is_not_kept(world, release):
    ours = "import os\n" + LIMITS.replace("return limit", "return first or os.sep")
    world.commit("Use it", {"vllm/limits.py": ours})
    world.ok("export")
    theirs = "import sys\n" + LIMITS
    assert preview(world, release({"vllm/limits.py": theirs}), "--merge")[0]["verdict"] == "merged"
    to = release({"vllm/limits.py": theirs.replace("first", "zeroth")})
    output = world.refused("rebase", "--to", to, "--merge")
    assert "conflict: vllm/limits.py" in output and "Its merge was not kept" in output
    assert "<<<<<<<" in (world.work / "rebase/2.0/vllm/vllm/limits.py").read_text()


def resolve(world, files):
    write(repo := world.work / "rebase/2.0/vllm", files)
    git(repo, "add", "--all")
    git(repo, "-c", "core.editor=true", "cherry-pick", "--continue")


def test_the_resolution_of_a_rebase_that_was_given_up_is_forgotten(lowered, release):
    lowered.commit("Second", {"DCO": "Ours\n"})
    lowered.ok("export")
    command = ("rebase", "--to", release({"vllm/limits.py": SAME_LINE, "DCO": "Theirs\n"}))
    lowered.refused(*command)
    resolve(lowered, {"vllm/limits.py": LIMITS.replace("16", "-1")})
    assert "conflicts in DCO" in lowered.refused(*command)
    lowered.ok(*command, "--abort")
    assert preview(lowered, command[2], "--merge")[0]["verdict"] == "conflict"


def test_a_resolution_is_not_put_into_a_look_alike(lowered, release):
    def api(*names):
        return "\n\n".join(LIMITS.replace("chat_limit", name) for name in names)

    command = ("rebase", "--to", release({"vllm/limits.py": SAME_LINE, "vllm/api.py": api("chat")}))
    lowered.refused(*command)
    resolve(lowered, {"vllm/limits.py": LIMITS, "vllm/api.py": api("chat").replace("16", "8")})
    lowered.ok(*command)
    assert preview(lowered, command[2], "--merge")[0]["verdict"] == "merged"
    later = api("chat").replace("fourth = 4", "fourth = 44") + "\n\n" + api("completion")
    to = release({"vllm/limits.py": SAME_LINE, "vllm/api.py": later})
    assert preview(lowered, to, "--merge")[0]["verdict"] == "conflict"


def test_a_resolution_is_reused_whole_for_the_same_conflict_only(lowered, release):
    to = release({"vllm/limits.py": SAME_LINE})
    repo = lowered.work / "rebase/2.0/vllm"
    lowered.refused("rebase", "--to", to)
    write(repo, {"vllm/limits.py": LIMITS.replace("16", "12"), "docs/guide.md": "It is 12.\n"})
    git(repo, "add", "--all")
    git(repo, "-c", "core.editor=true", "cherry-pick", "--continue")
    lowered.ok("rebase", "--to", to)

    assert preview(lowered, to)[0]["verdict"] == "conflict"
    other = release({"vllm/limits.py": LIMITS.replace("16", "64")})
    assert preview(lowered, other, "--merge")[0]["verdict"] == "conflict"
    later = release({"vllm/limits.py": f"{FILLER}{SAME_LINE}"})
    assert "earlier resolution" in lowered.ok("rebase", "--to", later, "--merge", "--name", "again")
    assert carried(lowered, "vllm/limits.py", "again") == FILLER + LIMITS.replace("16", "12")
    assert carried(lowered, "docs/guide.md", "again") == "It is 12.\n"
