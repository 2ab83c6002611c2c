"""The code is where the architecture page says."""

import ast
import sys

import pytest

from tools import selftest
from vllm_series.cli import cli
from vllm_series.system.errors import UsageError
from world import ROOT

PACKAGE = ROOT / "harness/vllm_series"


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def test_each_command_has_a_file_of_its_name():
    for name, command in cli.commands.items():
        module = sys.modules[command.callback.__module__].__name__
        assert module.rstrip("_") in (f"vllm_series.cli.{name.replace('-', '_')}", "tools.__main")


def test_injected_code_imports_nothing_of_the_harness():
    names = {name for path in (PACKAGE / "injected").rglob("*.py") for name in imported_by(path)}
    assert "pytest" in names and not any(name.startswith("vllm_series") for name in names)


def test_the_live_tests_import_only_the_module_that_is_documented():
    names = {name for path in (ROOT / "tests/live").glob("*.py") for name in imported_by(path)}
    assert {n for n in names if n.startswith("vllm_series")} == {"vllm_series", "vllm_series.live"}


def test_a_folder_of_tests_that_does_not_exist_is_refused_with_those_that_do():
    with pytest.raises(UsageError, match="no folder of tests 'pin'") as raised:
        selftest.run("pin")
    assert "pins" in raised.value.hint
