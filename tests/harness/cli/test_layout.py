"""The code is where the architecture page says, and each class has a name of its own."""

import ast
from collections import Counter

import pytest

from vllm_series.cli import cli
from vllm_series.commands import selftest
from vllm_series.system.errors import UsageError
from world import ROOT

PACKAGE = ROOT / "harness/vllm_series"


def test_each_command_is_in_a_module_of_its_name():
    elsewhere = {"import": "importer", "test": "selftest"}  # Python and pytest have those names.
    modules = {path.stem for path in (PACKAGE / "commands").iterdir()}
    wanted = {elsewhere.get(name, name.replace("-", "_")) for name in cli.commands} - {"help"}
    assert wanted - modules == set()


def test_no_two_classes_have_the_same_name():
    sources = [path for path in PACKAGE.rglob("*.py") if path.parent.name != "compat"]
    nodes = [node for path in sources for node in ast.parse(path.read_text()).body]
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_the_tests_of_one_room_or_only_the_quick_ones():
    (one_room,) = selftest._checks("pins", quick=False)
    assert one_room[-1] == str(ROOT / "tests/harness/pins")
    assert selftest._checks(None, quick=True)[-1][-2:] == ("-m", "not slow")
    with pytest.raises(UsageError, match="no room 'pin'"):
        selftest.run("pin")
