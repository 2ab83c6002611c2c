"""The overlay, on a real virtual environment that holds the stand-in release."""

import base64
import csv
import hashlib
import itertools
import os
import py_compile
import resource
import shutil
import subprocess
from pathlib import Path

import pytest

from installed_world import Installation
from world import GENERATED, LIMITS, RELEASE, write

QUERY = "import vllm._version as v, vllm.limits as m; print(v.__version__, m.chat_limit())"
# Kills the overlay just before its Nth change to the disk.
KILLER = """
import os, runpy, sys
left = int(sys.argv.pop(1))
def hook(event, args):
    global left
    if event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.chmod"):
        left -= 1
        if left == 0:
            os.kill(os.getpid(), 9)
sys.addaudithook(hook)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def make(world):
    return Path(world.ok("overlay").splitlines()[-2])


@pytest.fixture
def overlay(series):
    series.commit("More", {"vllm/extra/new.py": "NEW = 1\n", "vllm/data.bin": bytes(range(256))})
    series.ok("export")
    return make(series)


@pytest.fixture
def target(tmp_path):
    return Installation(tmp_path / "venv")


def test_the_same_series_gives_the_same_bytes_and_builds_nothing(series, overlay, tmp_path):
    data = overlay.read_bytes()
    series.fresh(env={"XDG_CACHE_HOME": str(tmp_path / "cold"), "TZ": "Asia/Tokyo"})
    series.ok("overlay", env={"XDG_CACHE_HOME": str(tmp_path / "cold")})
    assert overlay.read_bytes() == data
    assert not (tmp_path / "cold/vllm-series/environments").exists()
    assert f"COPY {overlay.name} " in overlay.with_name("Dockerfile").read_text()


def test_install_verify_and_uninstall(overlay, target, tmp_path):
    before = target.files()
    (tmp_path / "package-cache").hardlink_to(target.site / "vllm/limits.py")
    assert target.run(overlay, "verify")[0] == 1

    for _ in range(2):
        assert target.run(overlay, "install")[0] == 0
    assert target.run(overlay, "verify")[0] == 0
    assert target.run("-c", QUERY)[1] == f"1.0+series.g{overlay.stem[-10:]} 8\n"
    assert (tmp_path / "package-cache").read_text() == LIMITS
    rows = csv.reader(target.record.read_text().splitlines())
    listed = {name: digest for name, digest, _ in rows if name.startswith("vllm/")}
    assert listed == {
        name: "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode()[:-1]
        for name, data in target.files().items()
        if name.startswith("vllm/")
    }

    for _ in range(2):
        assert target.run(overlay, "uninstall")[0] == 0
    assert target.files() == before and not (target.site / "vllm/extra").exists()


def test_bytecode_that_python_would_trust_is_replaced(overlay, target):
    source, unchecked = (
        target.site / "vllm/limits.py",
        py_compile.PycInvalidationMode.UNCHECKED_HASH,
    )
    compiled = Path(py_compile.compile(source, invalidation_mode=unchecked))
    stale = compiled.read_bytes()
    target.run(overlay, "install")
    assert target.run("-c", QUERY)[1].endswith(" 8\n")
    compiled.write_bytes(stale)
    assert "its bytecode" in target.run(overlay, "verify")[1]
    assert target.run(overlay, "install")[0] == target.run(overlay, "verify")[0] == 0


def test_a_newer_overlay_replaces_an_older_one(series, overlay, target):
    before = target.files()
    target.run(overlay, "install")
    series.commit("Other", {"vllm/limits.py": LIMITS.replace("16", "4"), "vllm/extra/new.py": None})
    newer = make(series)
    assert target.run(newer, "verify")[0] == 1
    assert target.run(newer, "install")[0] == target.run(newer, "verify")[0] == 0
    assert target.run("-c", QUERY)[1].endswith(" 4\n") and "vllm/extra/new.py" not in target.files()
    assert target.run(overlay, "verify")[0] == 1
    assert target.run(overlay, "uninstall")[0] == 0 and target.files() == before


@pytest.mark.parametrize("command", ["install", "verify", "uninstall"])
def test_a_file_that_someone_changed_is_named_and_nothing_is_written(overlay, target, command):
    if command != "install":
        assert target.run(overlay, "install")[0] == 0
    write(target.site, {"vllm/limits.py": "theirs"})
    before = target.files()
    status, output = target.run(overlay, command)
    assert status == 1 and "vllm/limits.py" in output and target.files() == before


def test_the_releases_files_are_accepted_under_any_version(series, overlay, tmp_path):
    target = Installation(tmp_path / "venv", "1.1.dev0+g123abcd")
    assert target.run(overlay, "install")[0] == target.run(overlay, "verify")[0] == 0
    series.commit("Other", {"vllm/extra/new.py": "NEW = 2\n"})
    assert target.run(make(series), "install")[0] == 0


def test_another_version_is_refused_unless_it_is_asked_for(overlay, tmp_path):
    other = {"vllm/__init__.py": RELEASE["vllm/__init__.py"] + "NEWER = 1\n"}
    target = Installation(tmp_path / "venv", "1.0.1", RELEASE | GENERATED | other)
    status, output = target.run(overlay, "install")
    assert status == 1 and "has 1.0.1" in output and "--any-version" in output
    assert target.run(overlay, "install", "--any-version")[0] == 0
    assert target.run(overlay, "verify")[0] == 0


def test_bytecode_that_cannot_be_removed_changes_nothing(overlay, target):
    before = target.files()
    # Not even root can unlink a folder.
    obstacle = target.site / "vllm/__pycache__/limits.other.pyc"
    obstacle.mkdir(parents=True)
    status, output = target.run(overlay, "install")
    assert status == 1 and "Nothing was changed" in output and target.files() == before
    obstacle.rmdir()
    assert target.run(overlay, "install")[0] == 0


@pytest.mark.parametrize("use", ["import helper\n", "NAME = 'helper.thing'\n"])
def test_a_module_outside_the_package_is_noted_or_if_needed_refused(series, use):
    series.commit("A script", {"helper.py": "thing = 1\n"})
    assert "leaves out the changes to helper.py" in series.ok("overlay")
    series.commit("Use it", {"vllm/user.py": use})
    assert "needs helper.py" in series.refused("overlay")


def test_a_module_that_git_ignores_is_refused(series):
    series.commit("Ignore", {".gitignore": "hidden/\n"})
    write(series.checkout, {"vllm/hidden/part.py": "PART = 1\n"})
    series.ok("overlay")
    series.commit("Use it", {"vllm/user.py": "from vllm.hidden.part import PART\n"})
    assert "vllm/hidden/part.py" in series.refused("overlay")


@pytest.mark.parametrize("command", ["install", "uninstall"])
def test_after_a_kill_it_is_whole_or_will_not_start_and_either_command_mends_it(
    overlay, target, command
):
    original = target.files()
    for point in itertools.count(1):
        target.run(overlay, "install" if command == "uninstall" else "uninstall")
        if target.run("-c", KILLER, str(point), overlay, command)[0] == 0:
            break
        status, output = target.run("-c", QUERY)
        whole = output == "1.0 16\n" or target.run(overlay, "verify")[0] == 0
        assert whole or (status == 1 and "cut short" in output)
        if point % 2:
            assert target.run(overlay, "install")[0] == target.run(overlay, "verify")[0] == 0
        assert target.run(overlay, "uninstall")[0] == 0 and target.files() == original
    assert point > 5


def test_a_full_disk_changes_nothing(series, target):
    series.commit("Large", {"vllm/z/large.py": "# a line\n" * 5000})
    before, overlay = target.files(), make(series)
    status, output = target.run(
        overlay,
        "install",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000,) * 2),
    )
    assert status == 1 and "Nothing was changed" in output and target.files() == before
    assert target.run(overlay, "install")[0] == 0


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"csrc/kernel.cpp": "int other;\n"}, "kernels"),
        ({"requirements/common.txt": "more\n"}, "requirements"),
        ({"pyproject.toml": '[project.scripts]\nvllm = "vllm.other:main"\n'}, "entry points"),
    ],
)
def test_what_an_overlay_cannot_do_is_refused(series, files, said):
    series.commit("For tests", {"requirements-test.txt": "hypothesis\n"})
    series.ok("overlay")
    series.commit("More", files)
    output = series.refused("overlay")
    assert said in output and "wheel" in output


def test_it_runs_on_the_oldest_python_that_vllm_supports(overlay, target):
    python = shutil.which("python3.9") or ""
    if not python or subprocess.run([python, "-V"], capture_output=True).returncode:
        pytest.skip("there is no python3.9 on PATH")
    for command in ("install", "verify", "uninstall"):
        subprocess.run(
            [python, overlay, command],
            env=os.environ | {"PYTHONPATH": str(target.site)},
            check=True,
        )
