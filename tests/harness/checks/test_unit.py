"""Which unit tests run, and which are a patch's own."""

import pytest

from vllm_series.build import backends
from vllm_series.pins.project import Project
from vllm_series.pysource.own_tests import own_tests
from vllm_series.system.git import Git
from vllm_series.testing import listed
from world import write

FILES = {
    "tests/conftest.py": "import pytest\n@pytest.fixture\ndef shared(): return 1\n",
    "tests/helpers.py": "def inner(): return 2\ndef outer(): return inner()\n",
    "tests/data/cases.json": "[3]",
    "tests/unit/conftest.py": "import pytest\n@pytest.fixture(autouse=True)\ndef always(): f(4)\n",
    "tests/unit/test_deep.py": "def test_deep(): pass\n",
    "tests/test_x.py": """
from tests.helpers import outer
from . import helpers
CASES = [5]
@pytest.fixture
def local(shared): return 6
@pytest.mark.parametrize("n", CASES)
def test_table(n): pass
def test_fixture(local): pass
def test_helper(): outer()
def test_module(): helpers.inner()
def test_data(): open("data/cases.json")
def test_own_variable():
    CASES = 0
class TestC:
    SIZE = 7
    def test_method(self): pass
""",
}


@pytest.mark.parametrize(
    ("digit", "expected"),
    [
        (1, ["test_fixture"]),
        (2, ["test_helper", "test_module"]),
        (3, ["test_data"]),
        (4, ["test_deep"]),
        (5, ["test_table"]),
        (6, ["test_fixture"]),
        (7, ["TestC::test_method"]),
    ],
    ids=["conftest", "helper", "data", "autouse", "table", "fixture", "class"],
)
def test_a_test_that_uses_what_a_patch_changes_is_its_own(world, digit, expected):
    world.commit("Old", FILES)
    world.commit("New", {name: text.replace(str(digit), "9") for name, text in FILES.items()})
    found = own_tests(Git(world.checkout), "HEAD~", "HEAD")
    assert [test.partition("::")[2] for test in found] == expected


def outcomes(world, tests):
    project = Project.open(world.root)
    cases = listed.run(
        project.pin, backends.build_checkout(project, None), tests, world.root / "log"
    )
    return {case.id.rpartition("::")[2]: case.outcome for case in cases}


def test_an_unavailable_test_does_not_hide_one_whose_name_starts_the_same(world):
    world.toml.write_text(
        world.toml.read_text() + '[unit.unavailable]\n"tests/test_old.py::test_old" = "x"\n'
    )
    write(world.checkout, {"tests/test_old.py": "def test_old(): 1/0\ndef test_old_limit(): 1/0\n"})
    assert outcomes(world, ["tests/test_old.py"]) == {
        "test_old": "skipped",
        "test_old_limit": "failed",
    }


def test_a_test_that_pytest_never_finishes_has_failed(world):
    leave = (
        "import pytest\ndef test_a(): pass\ndef test_b(): pytest.exit('', 0)\ndef test_c(): pass\n"
    )
    write(world.checkout, {"tests/test_x.py": leave, "tests/test_none.py": ""})
    assert outcomes(world, ["tests/test_old.py"]) == {"test_old": "passed"}
    assert outcomes(world, ["tests/test_x.py"]) == {
        "test_a": "passed",
        "test_b": "failed",
        "test_c": "passed",
    }
    assert (
        outcomes(world, ["tests/test_old.py", "tests/test_none.py"])["tests/test_none.py"]
        == "failed"
    )


def test_the_users_variables_cannot_switch_tests_or_asserts_off(world, monkeypatch):
    monkeypatch.setenv("PYTHONOPTIMIZE", "1")
    monkeypatch.setenv("PYTEST_ADDOPTS", "-k nothing")
    write(
        world.checkout,
        {"vllm/x.py": "assert False", "tests/test_x.py": "def test_x(): import vllm.x"},
    )
    assert outcomes(world, ["tests/test_x.py"]) == {"test_x": "failed"}


def test_upstreams_cleanup_collects_what_a_test_made_and_not_what_was_imported(world):
    tests = """import gc, weakref
import pytest

IMPORTED = []


class Cycle:
    def __init__(self):
        self.me = self


@pytest.fixture(autouse=True)
def cleanup():
    yield
    gc.unfreeze()
    gc.collect()


def test_makes_garbage():
    IMPORTED.append(weakref.ref(Cycle()))


def test_an_engine_freezes_its_own():
    assert IMPORTED[0]() is None and not any(x is IMPORTED for x in gc.get_objects())
    kept = Cycle()
    IMPORTED.append(weakref.ref(kept))
    gc.freeze()


def test_that_is_collected_too():
    assert IMPORTED[1]() is None
"""
    write(world.checkout, {"tests/test_heap.py": tests})
    project = Project.open(world.root)
    cases = listed.run(
        project.pin,
        backends.build_checkout(project, None),
        ["tests/test_heap.py"],
        world.root / "log",
    )
    assert [case.outcome for case in cases] == ["passed"] * 3
