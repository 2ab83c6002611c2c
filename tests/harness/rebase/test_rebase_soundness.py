"""`clean` means that a patch holds together on the new release, not only that it applies."""

import json

import pytest

from world import GENERATED, LIMITS, RELEASE, World, git, make_sdist, write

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


def test_a_conflict_with_nearly_the_same_change_upstream_says_so(dependent, release):
    advice = "drop the patch"
    assert advice not in dependent.refused("rebase", "--dry-run", "--to", release(CONFLICTING))
    same = LIMITS.replace("16", "8") + HELPER.replace("():", "():\n    # Theirs.")
    to = release({"vllm/limits.py": same})
    assert preview(dependent, to)[0].items() >= {("verdict", "conflict"), ("upstream_share", 1)}
    assert advice in dependent.refused("rebase", "--dry-run", "--to", to)


def test_the_same_change_beside_another_of_upstreams_is_already_upstream(dependent, release):
    same = LIMITS.replace("16", "8").replace("third = 3", "third = 33") + HELPER
    assert verdicts(dependent, release({"vllm/limits.py": same}))[0][0] == "already upstream"
    other = same.replace("return 1", "return 2")
    assert verdicts(dependent, release({"vllm/limits.py": other}))[0][0] == "conflict"


def project_on(tmp_path, files, ours):
    world = World(tmp_path / "other", RELEASE | GENERATED | files)
    world.ok("apply")
    world.commit("Ours", ours)
    world.ok("export")
    return world


ENVS = """environment_variables: dict = {
    "VLLM_USE_V1": lambda: 1,
    "VLLM_OTHER": lambda: 2,
}


def __getattr__(name):
    return environment_variables[name]()
"""
GAP = "".join(f"    x{n} = {n}\n" for n in range(8))
PARSER = f'def add(parser):\n    parser.add_argument("--a")\n{GAP}    return parser\n'
CLASS = f"class Server:\n{GAP}    y = 1\n"
METHOD = "    def stop(self):\n        return {}\n"
FLAG = '    parser.add_argument("--cap")\n'


@pytest.mark.parametrize(
    ("old", "ours", "theirs"),
    [
        pytest.param(
            {"vllm/envs.py": ENVS},
            {"vllm/user.py": "import vllm.envs as envs\n\nV1 = envs.VLLM_USE_V1\n"},
            {"vllm/envs.py": ENVS.replace('    "VLLM_USE_V1": lambda: 1,\n', "")},
            id="a variable that is gone",
        ),
        pytest.param(
            {"vllm/args.py": PARSER},
            {"vllm/args.py": PARSER.replace("    return", FLAG + "    return")},
            {"vllm/args.py": PARSER.replace("):\n", "):\n" + FLAG)},
            id="the same flag",
        ),
        pytest.param(
            {"vllm/server.py": CLASS},
            {"vllm/server.py": CLASS + METHOD.format(1)},
            {"vllm/server.py": CLASS.replace(":\n", ":\n" + METHOD.format(2))},
            id="a method of the same name",
        ),
    ],
)
def test_a_patch_that_applies_and_cannot_work_is_broken(tmp_path, release, old, ours, theirs):
    world = project_on(tmp_path, old, ours)
    assert verdicts(world, release(old)) == [("clean", [])]
    assert verdicts(world, release(theirs)) == [("broken", [])]


def test_skipping_a_later_patch_that_an_earlier_one_needs_writes_no_pin(world, release):
    world.commit("Use", {"vllm/user.py": "from vllm.limits import helper\n\nhelper()\n"})
    world.commit("Define", {"vllm/limits.py": LIMITS.replace("16", "8") + HELPER})
    world.ok("export")
    command = ("rebase", "--to", release(CONFLICTING))
    world.refused(*command)
    git(world.work / "rebase/2.0/vllm", "cherry-pick", "--skip")
    assert "helper" in world.refused(*command)
    assert not (world.root / "patches/2.0").exists()


def test_a_new_test_follows_its_neighbours_when_their_folder_is_split(tmp_path, release):
    def tests(folder, *names):
        return {f"tests/{folder}/test_{n}.py": f"def test_{n}():\n{GAP}# {n * 90}\n" for n in names}

    ours = tests("api/chat", "n")
    world = project_on(tmp_path, tests("api/chat", "a", "b", "c"), ours)
    world.replace(world.toml, "[linters]", '[unit]\ngpu = ["tests/api/chat/test_c.py"]\n[linters]')
    world.ok(
        "rebase", "--to", release(tests("api/unit/chat", "a", "b") | tests("api/e2e/chat", "c"))
    )
    (patch,) = world.root.glob("patches/2.0/*.patch")
    assert "+++ b/tests/api/unit/chat/test_n.py" in patch.read_text()
    assert "tests/api/e2e/chat/test_c.py" in patch.with_name("upstream.toml").read_text()
