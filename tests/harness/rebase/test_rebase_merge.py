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


def test_a_neighbouring_edit_is_merged_only_when_asked_and_is_shown(lowered, release):
    to = release({"vllm/limits.py": NEXT_LINE})
    (patch,) = preview(lowered, to)
    (why,) = patch["conflicts"]
    assert (patch["verdict"], why["cause"], why["lines"]) == ("conflict", "neighbouring lines", 2)
    assert why["functions"] == ["chat_limit"] and "+    third = 33" in why["upstream_change"]

    output = lowered.ok("rebase", "--to", to, "--merge")
    assert "merged: vllm/limits.py" in output
    assert "third = 33" in output.partition("Review the merge of patch 1")[2]
    assert carried(lowered, "vllm/limits.py") == NEXT_LINE.replace("16", "8")


@pytest.mark.parametrize(
    ("files", "cause"),
    [({"vllm/limits.py": SAME_LINE}, "same code"), ({"vllm/limits.py": None}, "gone")],
)
def test_a_real_conflict_stays_and_says_why(lowered, release, files, cause):
    (patch,) = preview(lowered, release(files), "--merge")
    assert (patch["verdict"], patch["conflicts"][0]["cause"]) == ("conflict", cause)


@pytest.mark.parametrize("left_behind", ["OTHER = 1\n", None])
def test_a_change_follows_its_function_with_the_import_that_it_needs(world, release, left_behind):
    world.commit("Ask", {"vllm/limits.py": "import os\n" + LIMITS.replace("16", "os.cpu_count()")})
    world.ok("export")
    there = f"import sys\n\n{FILLER}\n\n"
    to = release({"vllm/limits.py": left_behind, "vllm/moved.py": there + LIMITS})
    (why,) = preview(world, to)[0]["conflicts"]
    assert (why["cause"], why["moved_to"]) == ("moved", ["vllm/moved.py"])
    world.ok("rebase", "--to", to, "--merge")
    expected = "import os\n" + there + LIMITS.replace("16", "os.cpu_count()")
    assert carried(world, "vllm/moved.py") == expected


def test_a_function_with_two_new_homes_is_not_followed(lowered, release):
    homes = {f"vllm/{name}.py": FILLER + LIMITS for name in ("one", "two")}
    to = release({"vllm/limits.py": "OTHER = 1\n", **homes})
    assert preview(lowered, to, "--merge")[0]["verdict"] == "conflict"


def test_a_merge_that_does_not_hold_together_is_not_kept(world, release):
    world.commit("Use it", {"vllm/limits.py": LIMITS.replace("16", "first")})
    world.ok("export")
    assert (
        preview(world, release({"vllm/limits.py": NEXT_LINE}), "--merge")[0]["verdict"] == "merged"
    )
    to = release({"vllm/limits.py": NEXT_LINE.replace("first", "zeroth")})
    output = world.refused("rebase", "--to", to, "--merge")
    assert "conflict: vllm/limits.py" in output and "Its merge was not kept" in output
    assert "<<<<<<<" in (world.work / "rebase/2.0/vllm/vllm/limits.py").read_text()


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
