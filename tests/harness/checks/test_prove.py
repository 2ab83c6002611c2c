import pytest

from vllm_series import Project
from vllm_series.checks.prove import hunks, step
from vllm_series.pysource.own_tests import own_tests
from vllm_series.system.git import Git
from world import LIMIT_TEST, LIMITS

CODE = {"vllm/limits.py": LIMITS.replace("16", "8")}


def test_a_tested_patch_and_a_docs_patch_are_proven(series):
    rows = series.ok("prove").splitlines()[-2:]
    assert "1 of 1 fail" in rows[0] and "1 of 1 pass" in rows[0] and "proven" in rows[0]
    assert "docs only" in rows[1]
    assert series.git("status", "--porcelain") == ""


def test_a_failed_import_of_what_the_patch_adds_counts(world):
    test = "from vllm.new import VALUE\n\n\ndef test_value():\n    assert VALUE == 1\n"
    world.commit("Add", {"vllm/new.py": "VALUE = 1\n", "tests/test_new.py": test})
    assert "proven" in world.ok("prove")


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        (CODE, "adds or changes no test"),
        (CODE | {"tests/test_x.py": LIMIT_TEST.replace("== 8", "> 0")}, "pass without it"),
        (CODE | {"tests/test_x.py": LIMIT_TEST.replace("== 8", "== 9")}, "fails with it"),
        (
            CODE | {"tests/test_x.py": "import pytest\n\n\ndef test_x():\n    pytest.skip()\n"},
            "none of its tests could run",
        ),
        (CODE | {"tests/test_x.py": "import os\n" + LIMIT_TEST}, "rejected by ruff"),
    ],
    ids=["untested", "passes-before", "fails-after", "skipped", "lint"],
)
def test_what_is_not_proof(world, files, reason):
    world.commit("Change", files)
    assert reason in world.refused("prove")


def test_a_script_of_the_tree_lints_a_patch_if_the_tree_has_it(world):
    world.replace(world.toml, "[linters]\n", '[linters]\nown.command = ["python", "no.py"]\n')
    world.commit("Change", CODE | {"tests/test_x.py": LIMIT_TEST})
    assert "proven" in world.ok("prove")
    world.commit("Lint", {"no.py": "exit(1)\n", "tests/test_y.py": "def test_y(): open('no.py')\n"})
    assert "rejected by own" in world.refused("prove", "--patch", "2")


def test_a_failure_from_a_missing_dependency_does_not_count(world):
    world.commit("Need a package", {"vllm/limits.py": "import absent_package\n" + LIMITS})
    world.commit("Change", CODE | {"tests/test_x.py": LIMIT_TEST})
    assert "because of the environment" in world.refused("prove", "--patch", "2")


def test_a_test_that_the_pin_bars_is_reported_as_not_run(series):
    with series.toml.open("a") as toml:
        toml.write('[unit]\ngpu = ["tests/test_limit.py"]\n')
    assert "0 passed, 0 failed, 1 skipped" in series.refused("prove", "--patch", "1")


@pytest.mark.parametrize("choice", ["0", "3", "x", "1,,2"])
def test_a_bad_patch_number(series, choice):
    assert "names no patch" in series.refused("prove", "--patch", choice, status=2)


def test_own_tests_are_those_added_or_changed_not_those_reformatted(world):
    old = "def test_a():\n    f(1)\n\ndef test_b():\n    f(2)\n"
    new = (
        "def test_a():\n    f( 1 )  # same\n\n@mark\ndef test_b():\n    f(2)\n\n"
        "def helper(): pass\n\nclass TestC:\n    async def test_c(self): pass\n"
    )
    world.commit("Old", {"tests/test_x.py": old})
    world.commit("New", {"tests/test_x.py": new})
    found = own_tests(Git(world.checkout), "HEAD~", "HEAD")
    assert found == ["tests/test_x.py::test_b", "tests/test_x.py::TestC::test_c"]


def test_one_skipped_test_is_shown_and_is_not_proof_unless_the_pin_lists_it(world):
    skip = "\n\ndef test_skip():\n    import pytest\n\n    pytest.skip('no card')\n"
    world.commit("Change", CODE | {"tests/test_x.py": LIMIT_TEST + skip})
    assert "tests/test_x.py::test_skip is skipped (no card)" in world.refused("prove")
    world.toml.write_text(world.toml.read_text() + '[unit]\ngpu = ["tests/test_x.py::test_skip"]\n')
    assert "1 passed, 0 failed, 1 skipped" in world.ok("prove")


def test_a_proof_is_reused_until_the_patch_changes_or_fresh_is_given(series):
    assert "reused" not in series.ok("prove")
    assert series.ok("prove").count("reused from 20") == 2
    assert "reused" not in series.ok("prove", "--fresh")
    series.commit("[Doc] Describe it", {"docs/guide.md": "Other.\n"}, "--amend")
    assert series.ok("prove").count("reused from 20") == 1


def test_a_patch_that_only_rewords_source_needs_no_test(world):
    world.commit("Explain", {"vllm/limits.py": f'"""The limits."""\n# See below.\n{LIMITS}'})
    assert "docs only" in world.ok("prove")


def test_each_hunk_must_be_needed_by_a_test(world):
    def parts(*lines):
        return {"vllm/parts.py": ("\n" + "pass\n" * 8).join(lines) + "\n"}

    test = "from vllm import parts\n\n\ndef test_it():\n    assert parts.A + parts.B == 20\n"
    world.commit("Start", parts("", "A = 1", "def f(x): pass", "B = 2", "C = 1"))
    needed = ("TEN = 10", "A = TEN", "def f(x: int): pass  # Typed.", "B = 10")
    world.commit("Change", parts(*needed, "C = 1") | {"tests/test_parts.py": test})
    *_, counts, named = world.ok("prove", "--patch", "2", "--hunks").splitlines()
    assert counts.split() == ["2", "2", "1", "0", "1"]
    assert named.endswith("import or name error: vllm/parts.py:1")

    world.commit("Change", parts(*needed, "C = 2"), "--amend")
    world.ok("prove", "--patch", "2")
    output = world.refused("prove", "--patch", "2", "--hunks")
    assert "patch 2: no test needs the hunk at vllm/parts.py:34" in output


def test_a_hunk_without_which_a_test_never_ends_is_needed(world, monkeypatch):
    world.commit("Start", {"vllm/parts.py": "STEP = 0\n" + "pass\n" * 8 + "A = 1\n"})
    loop = "    n = 0\n    while n < 3:\n        n += parts.STEP\n"
    test = f"from vllm import parts\n\n\ndef test_it():\n    assert parts.A == 2\n{loop}"
    source = "STEP = 1\n" + "pass\n" * 8 + "A = 2\n"
    world.commit("Change", {"vllm/parts.py": source, "tests/test_parts.py": test})
    monkeypatch.setattr(hunks, "_PATIENCE_SECONDS", 5)
    found = step.prove(Project.open(world.root), "2", None, each_hunk=True).hunks[2]
    assert [hunk.need for hunk in found] == ["needed", "needed"]
    assert found[0].test == "a test that no longer ends"


@pytest.mark.parametrize("line", ["import math", "from math import floor"])
def test_dropping_an_import_needs_no_test_but_adding_one_does(world, line):
    def parts(first, last):
        return {"vllm/parts.py": f"{first}\n" + "pass\n" * 8 + f"{last}\n"}

    test = "from vllm import parts\n\n\ndef test_it():\n    assert parts.A == {}\n".format
    world.commit("Start", parts(line, "A = 1"))
    world.commit("Drop", parts("", "A = 2") | {"tests/test_parts.py": test(2)})
    world.commit("Add", parts(f"{line}  # noqa: F401", "A = 3") | {"tests/test_parts.py": test(3)})
    found = step.prove(Project.open(world.root), "2,3", None, each_hunk=True).hunks
    assert [hunk.need for hunk in found[2]] == [hunks.Need.WORDING, hunks.Need.NEEDED]
    assert [hunk.need for hunk in found[3]] == [hunks.Need.UNNEEDED, hunks.Need.NEEDED]
