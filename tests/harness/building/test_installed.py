import shutil

import pytest

from installed_world import Installation
from serving_world import SERVING_RELEASE
from world import write

KERNEL_TEST = """import importlib


def test_kernel():
    assert importlib.import_module("vllm.kernels").OURS
"""


def options(target):
    return "--backend", "installed", "--python", target.python


@pytest.fixture
def target(tmp_path):
    files = SERVING_RELEASE | {"vllm/kernels.py": "OURS = True\n"}
    return Installation(tmp_path / "venv", "1.0+cpu", files)


def test_check_and_prove_use_its_kernels_and_write_nothing_into_it(serving, target):
    before = target.files()
    serving.change_limit()
    assert "proven" in serving.ok("prove", *options(target))
    write(serving.checkout, {"tests/test_kernel.py": KERNEL_TEST})
    assert serving.check(backend="installed", python=target.python).passed
    assert serving.report()["backend"] == "installed"
    assert target.files() == before
    assert not serving.check().passed


def test_a_series_that_is_installed_there_does_not_count_as_the_release(serving, target):
    test = "from vllm.new import VALUE\n\n\ndef test_value():\n    assert VALUE == 1\n"
    serving.commit("Add", {"vllm/new.py": "VALUE = 1\n", "tests/test_new.py": test})
    assert target.run(serving.ok("overlay").splitlines()[-2], "install")[0] == 0
    assert "1 of 1 fail" in serving.ok("prove", *options(target))


def test_what_cannot_be_checked_there_is_refused(serving, target, tmp_path):
    serving.ok("build", *options(target))
    other = Installation(tmp_path / "other", "2.0+cpu")
    assert "has vLLM 2.0+cpu" in serving.refused("build", *options(other))
    assert "go together" in serving.refused("build", "--backend", "installed", status=2)
    assert "not a working Python" in serving.refused("build", "--python", "true", status=2)
    write(serving.checkout, {"csrc/kernel.cpp": "int other;\n"})
    assert "csrc/kernel.cpp" in serving.refused("build", *options(target))


def test_a_fetched_cache_is_enough_under_another_path(serving, tmp_path):
    serving.ok("fetch", env={"XDG_CACHE_HOME": str(tmp_path / "first")})
    (tmp_path / "first").rename(tmp_path / "second")
    shutil.rmtree(serving.work)
    serving.sdist.unlink()
    offline = {"UV_OFFLINE": "1", "UV_CACHE_DIR": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    env = offline | {"XDG_CACHE_HOME": str(tmp_path / "second")}
    assert "Installing" not in serving.ok("check", "--limit", "150", env=env)
