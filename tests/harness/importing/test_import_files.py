"""Other people's patches, in the forms in which they are kept."""

import difflib
import shlex
import subprocess

import pytest

from world import LIMITS, commit, git, upstream_clone, write

EIGHT = LIMITS.replace("16", "8")
AUTHOR = ("--author", "A Contributor <a@example.org>", "--date", "2021-03-04T05:06:07-08:00")


def diff(old, new, path="vllm/limits.py", prefixes=("a/", "b/"), context=3):
    names = [prefix + path for prefix in prefixes]
    names[0] = names[0] if old else "/dev/null"
    return "".join(
        difflib.unified_diff(old.splitlines(True), new.splitlines(True), *names, n=context)
    )


@pytest.fixture
def bring(world, tmp_path):
    """Import a folder with these files; returns the exit status and the output."""

    def run(files, *options):
        write(tmp_path / "set", files)
        head = world.git("rev-parse", "HEAD")
        status, output = world.run("import", "--files", tmp_path / "set", *options)
        assert status == 0 or world.git("rev-parse", "HEAD") == head
        assert world.git("status", "--porcelain") == ""
        return status, output

    return run


def subjects(world):
    return world.git("log", "--reverse", "--format=%s", "base..").split("\n")


def limits(world):
    return (world.checkout / "vllm/limits.py").read_text()


@pytest.fixture
def fork(tmp_path):
    clone = upstream_clone(tmp_path / "fork")
    commit(clone, "[Bugfix] Lower it\n\nWhy.", {"vllm/limits.py": EIGHT}, *AUTHOR)
    (clone / "docs/guide.md").rename(clone / "docs/the guidé.md")
    (clone / "DCO").chmod(0o755)
    commit(
        clone, "[Doc] Move it", {"blob.bin": bytes(range(256)), "csrc/kernel.cpp": None, "e": ""}
    )
    return clone


def test_bare_diffs_go_in_natural_order_and_become_exact_patches(world, bring):
    steps = [LIMITS.replace("16", value) for value in ("16", "8", "4", "2")]
    names = ["2_first_fix.patch", "10-second.DIFF", "no number.patch"]
    files = {name: diff(steps[n], steps[n + 1]) for n, name in enumerate(names)}
    assert bring(files | {"README.md": "Hello"})[0] == 0
    world.ok("export")
    world.fresh()
    assert subjects(world) == ["First fix", "Second", "No number"]
    assert limits(world) == steps[3]


def test_a_quilt_series_gives_order_and_options(world, bring):
    files = {
        "series": "# ours\r\nz.patch -p0\r\n\r\nsub/a.patch -p1 -R # undone\r\n",
        "z.patch": diff(LIMITS, EIGHT, prefixes=("", "")),
        "sub/a.patch": diff(LIMITS.replace("16", "4"), EIGHT),
        "unlisted.patch": "anything",
    }
    status, output = bring(files)
    assert status == 0 and "left out: unlisted.patch" in output
    assert "limit = 4" in limits(world)


@pytest.mark.parametrize(
    ("prefixes", "path"),
    [
        (("", ""), "vllm/limits.py"),
        (("a/", "b/"), "limits.py"),
        (("", ""), "limits.py"),
        (("/usr/lib/python3.12/dist-packages/",) * 2, "vllm/limits.py"),
        (
            ("a/usr/lib/python3/dist-packages/", "b/usr/lib/python3/dist-packages/"),
            "vllm/limits.py",
        ),
        (("/workspace/src/vllm/",) * 2, "vllm/limits.py"),
        (("vllm-1.0.orig/", "vllm-1.0/"), "vllm/limits.py"),
    ],
)
def test_the_prefix_is_found_also_for_a_new_file(world, bring, prefixes, path):
    new = diff("", "x\n", path.replace("limits", "new"), prefixes)
    status, output = bring({"x.patch": new + diff(LIMITS, EIGHT, path, prefixes)})
    assert status == 0 and "prefix: " in output
    assert world.git("show", "--name-only", "--format=").split() == [
        "vllm/limits.py",
        "vllm/new.py",
    ]


def test_a_path_that_fits_two_files_is_refused(world, bring):
    world.commit("Another", {"limits.py": LIMITS})
    status, output = bring({"x.patch": diff(LIMITS, EIGHT, "limits.py")})
    assert status == 1 and "limits.py, vllm/limits.py" in output


def test_an_offset_is_reported_and_a_guess_is_refused(world, bring):
    world.commit("Shift", {"vllm/limits.py": "\n\n" + LIMITS})
    status, output = bring({"x.patch": diff(LIMITS, EIGHT)})
    assert status == 0 and "hunk 1 at line 4 (offset +2)" in output

    world.commit("Twice", {"vllm/limits.py": "\n" + LIMITS + LIMITS})
    status, output = bring({"x.patch": diff(LIMITS, EIGHT)})
    assert status == 1 and "x.patch: vllm/limits.py: hunk 1 fits at lines 3, 11" in output
    assert bring({"x.patch": diff("\n" + LIMITS, "\n" + EIGHT)})[0] == 0


def test_fuzz_needs_its_flag_and_nothing_is_imported_without_it(world, bring):
    stale = diff(*(text.replace("first = 1", "first = 0") for text in (LIMITS, EIGHT)))
    files = {"1.patch": diff("", "x\n", "vllm/new.py"), "2.patch": stale}
    status, output = bring(files)
    assert status == 1 and "2.patch: vllm/limits.py: hunk 1 fits only with fuzz 1" in output
    status, output = bring(files, "--fuzz")
    assert status == 0 and "(fuzz 1)" in output and limits(world) == EIGHT


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda text: text[:-30], "cut short"),
        (lambda text: text + "+lost\n", "longer than it says"),
        (lambda text: text.replace("limits.py", "absent.py"), "has no file"),
        (lambda text: diff(EIGHT, LIMITS), "there already"),
        (lambda text: "", "holds no unified diff"),
        (lambda text: diff("", "x\n", "vllm/../../x/.git"), "not a path within"),
    ],
)
def test_a_bad_patch_is_named(bring, spoil, reason):
    status, output = bring({"bad.patch": spoil(diff(LIMITS, EIGHT))})
    assert status == 1 and "bad.patch" in output and reason in output


@pytest.mark.parametrize(
    ("above", "message"),
    [
        ("Lower the limit\n\nIt was high.\n---\n", "Lower the limit\n\nIt was high."),
        (
            "# SPDX-License-Identifier: MIT\n#\n# Why.\n",
            "X\n\nSPDX-License-Identifier: MIT\n\nWhy.",
        ),
        ("Fix\n\nUpstream-Status: Denied\n", "Fix\n\nOriginal-Upstream-Status: Denied"),
    ],
)
def test_prose_is_the_message(world, bring, above, message):
    assert bring({"x.patch": above + diff(LIMITS, EIGHT)})[0] == 0
    assert world.git("log", "-1", "--format=%B") == message
    world.ok("export")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("\n---\n", "\n---\nv2: notes\n\n").encode("utf-8-sig"),
    ],
    ids=["plain", "powershell", "notes"],
)
def test_a_mailbox_goes_in_as_git_am_would_put_it(world, bring, fork, save):
    text = git(fork, "format-patch", "--stdout", "--cover-letter", "-2") + "\n"
    assert bring({"all.mbox": save(text)})[0] == 0
    layout = ("log", "-2", "--format=%an %ae %aI%n%B", "--raw", "--abbrev=40")
    assert world.git(*layout) == git(fork, *layout)


def test_prose_above_a_mailbox_joins_the_message_and_the_author_stays(world, bring, fork):
    text = "# Needed for our cards.\n\n" + git(fork, "format-patch", "--stdout", "-1", "HEAD~")
    assert bring({"x.patch": text + "\n"})[0] == 0
    expected = "A Contributor [Bugfix] Lower it\n\nNeeded for our cards.\n\nWhy."
    assert world.git("log", "-1", "--format=%an %B") == expected


def test_dropped_paths_stay_out_and_a_misspelt_one_is_refused(world, bring):
    files = {"x.patch": diff(LIMITS, EIGHT) + diff("a\n", "b\n", "deploy/secret.yaml")}
    assert bring(files, "--drop", "deploy,deplyo")[0] == 1
    assert bring(files, "--drop", "./deploy/")[0] == 0


def test_a_plain_format_patch_file_works_in_the_pins_folder(world, fork):
    git(fork, "format-patch", "-2", "-o", world.pin)
    world.ok("apply")
    assert subjects(world) == ["[Bugfix] Lower it", "[Doc] Move it"]


@pytest.mark.parametrize("name", ["0003-x.patch", "0003-x.diff", "0003-x.PATCH", "0001-x.patch"])
def test_any_other_file_there_gets_a_command_that_imports_it(series, name):
    write(series.pin, {name: diff(EIGHT, LIMITS.replace("16", "4"))})
    output = series.refused("apply")
    assert name in output
    series.ok(*shlex.split(output.split("run `vllm-series ")[1].split("`")[0]))
    series.ok("export")
    assert "limit = 4" in limits(series) and len(series.patches()) == 3


def test_diff_ruN_gives_the_tree_that_gnu_patch_gives(world, bring, tmp_path):
    for side in "ab":
        git(world.checkout, "checkout-index", "-a", f"--prefix={tmp_path / side}/")
    changes = {"vllm/limits.py": EIGHT.rstrip(), "docs/guide.md": None, "vllm/x/new.py": "x\r\n"}
    changes["docs/other.md"] = "x\n"
    write(tmp_path / "b", changes)
    text = subprocess.run(["diff", "-ruN", "a", "b"], cwd=tmp_path, capture_output=True).stdout
    assert bring({"x.patch": text})[0] == 0
    assert (
        subprocess.run(["diff", "-r", "-x", ".git", tmp_path / "b", world.checkout]).returncode == 0
    )


TWINS = "".join(f"def {name}():\n{LIMITS.partition(chr(10))[2]}\n\n" for name in ("chat", "text"))


@pytest.mark.parametrize("heading", ["", " def text():"])
def test_a_hunk_that_is_there_already_does_not_go_into_a_look_alike(world, bring, heading):
    world.commit("Add two functions", {"vllm/limits.py": TWINS})
    lowered = "8".join(TWINS.rsplit("16", 1))
    patch = {"1.patch": diff(TWINS, lowered).replace(" @@\n", f" @@{heading}\n")}
    assert bring(patch)[0] == 0 and limits(world) == lowered
    status, output = bring(patch)
    assert status == 1 and "is there already" in output


def test_a_hunk_goes_to_the_function_that_it_names_though_the_lines_have_moved(world, bring):
    world.commit("Add two functions", {"vllm/limits.py": TWINS})
    patch = diff(LIMITS, EIGHT).replace(" @@\n", " @@ def text():\n")
    assert bring({"1.patch": patch})[0] == 0
    assert limits(world) == "8".join(TWINS.rsplit("16", 1))


def test_a_file_that_a_recursive_diff_left_out_is_named(bring):
    status, output = bring({"1.patch": diff(LIMITS, EIGHT) + "Only in b/vllm: new.py\n"})
    assert status == 0 and "b/vllm/new.py is on one side only" in output


def test_a_patch_from_mercurial_keeps_its_subject_author_and_date(world, bring):
    header = (
        "# HG changeset patch\n# User A Contributor <a@example.org>\n# Date 1614863167 28800\n"
        "#      Thu Mar 04 05:06:07 2021 -0800\n# Node ID 0a1b\n# Parent  2c3d\n"
        "Lower the limit\n\nIt was too high.\n\ndiff -r 2c3d -r 0a1b vllm/limits.py\n"
    )
    assert bring({"1.patch": header + diff(LIMITS, EIGHT)})[0] == 0
    assert world.git("log", "-1", "--format=%an <%ae> %aI%n%B").split("\n") == [
        "A Contributor <a@example.org> 2021-03-04T05:06:07-08:00",
        *("Lower the limit", "", "It was too high."),
    ]


def test_a_mailbox_past_the_limit_is_refused_before_any_patch_is_tried(bring, fork):
    mail = git(fork, "format-patch", "--stdout", "-1", "HEAD~") + "\n\n"
    status, output = bring({"all.mbox": mail * 1100})
    assert status == 1 and "more than the limit of 1000 patches" in output
