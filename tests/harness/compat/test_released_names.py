"""Every module, function and class of the last release still imports, and takes the same calls."""

import importlib
import inspect
import os
import subprocess
import sys
from functools import reduce
from pathlib import Path

import pytest

from world import ROOT

_LINES = (Path(__file__).parent / "released/api.txt").read_text().splitlines()[1:]
MODULES = [line for line in _LINES if " " not in line]


def problems(module, name, parameters):
    try:
        found = reduce(getattr, name.split("."), module)
    except AttributeError:
        yield f"{name} is gone"
        return
    if not parameters:
        return
    signature, words = inspect.signature(found), parameters.strip("()").split()
    plain = [word for word in words if not word.startswith("*")]
    positional = [word.rstrip("=") for word in plain if not word.endswith(":kw")]
    keywords = {word.removesuffix(":kw").rstrip("="): None for word in plain if ":kw" in word}
    required = {word.removesuffix(":kw"): None for word in plain if "=" not in word}
    try:
        signature.bind(**required)
        bound = signature.bind(*positional, **keywords).arguments
        assert [bound[name] for name in positional] == positional
    except (TypeError, KeyError, AssertionError):
        yield f"{name}{parameters} is now {name}{signature}"


@pytest.mark.parametrize("path", MODULES)
def test_each_name_is_there_with_a_compatible_signature(path):
    module = importlib.import_module(path)
    names = [(*line.split(" ", 2), "")[1:3] for line in _LINES if line.startswith(f"{path} ")]
    assert [problem for name in names for problem in problems(module, *name)] == []


def test_a_lost_name_or_parameter_would_be_noticed():
    from vllm_series.system import files

    assert list(problems(files, "write", "(path data)")) == []
    assert list(problems(files, "absent", ""))
    assert list(problems(files, "write", "(data path)"))
    assert list(problems(files, "write", "(path)"))


def test_a_moved_module_is_the_same_object_so_that_patching_it_works():
    import vllm_series.run.server

    from vllm_series import process
    from vllm_series.runtime import server
    from vllm_series.system import process as moved

    assert process is moved and vllm_series.run.server is server
    assert server.__spec__.name == "vllm_series.runtime.server"


def test_a_released_function_that_printed_still_prints(series):
    code = (
        "import sys; from pathlib import Path; from vllm_series.checkout import status, clean\n"
        "from vllm_series.project import *\n"
        "project = Project.find(Path(sys.argv[1]), '1.0')\n"
        "status.show(project); clean.clean(project, force=False)"
    )
    env = {**os.environ, "PYTHONPATH": str(ROOT / "harness")}
    output = subprocess.check_output([sys.executable, "-c", code, series.root], env=env, text=True)
    assert "Lower the limit" in output and "Cleaned" in output
    assert not series.checkout.exists()
