import hashlib
import os
import re
import subprocess
import sys
import zipfile
from unittest import mock

import pytest

from vllm_series.build import backends, cuda, uv
from vllm_series.build.job import Job, Torch
from vllm_series.build.runtime import Runtime
from vllm_series.pins.pin import CudaCMake, CudaSetup
from vllm_series.pins.project import Project
from vllm_series.serving import foreground, server
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import Git
from world import GENERATED, LIMITS, RELEASE, ROOT, World, write

WHERE = "import vllm.limits as m; print(m.chat_limit(), m.__file__)"


def test_run_uses_the_tree_as_it_stands_and_base_the_release(series):
    write(series.checkout, {"vllm/limits.py": LIMITS.replace("16", "5")})
    assert f"5 {series.checkout}" in series.ok("run", "--", "python", "-c", WHERE)
    assert f"16 {series.work / 'base'}" in series.ok("run", "--base", "--", "python", "-c", WHERE)
    assert series.run("run", "--", "vllm")[0] == 5  # The stand-in's command exits with its limit.


def test_run_keeps_the_callers_folder_and_environment(series, tmp_path):
    write(tmp_path, {"mine/helper.py": "NAME = 'helper'"})
    code = (
        "import helper, importlib.metadata as m, os;"
        "print(helper.NAME, os.getcwd(), os.environ['MINE'], m.version('vllm'))"
    )
    env = {"PYTHONPATH": f"{ROOT / 'harness'}:{tmp_path / 'mine'}", "MINE": "kept"}
    series.ok("build")
    output = series.ok("run", "python", "-c", code, cwd=tmp_path, env=env)
    assert output == f"helper {tmp_path} kept 1.0+cpu\n"
    assert "cannot run absent" in series.refused("run", "absent", status=2)


def test_a_package_with_the_wrong_hash_is_not_installed(world):
    write(world.pin, {"cpu.lock": f"pluggy==1.5.0 --hash=sha256:{'0' * 64}\n"})
    assert "ash mismatch" in world.refused("build")


def test_lock_writes_hashes_and_no_address(world):
    world.replace(world.toml, "[environments.cpu]\n", '[environments.cpu]\nfiles = ["needs.txt"]\n')
    write(world.checkout, {"needs.txt": "--extra-index-url https://a.invalid\n-r more.txt\n"})
    write(world.checkout, {"more.txt": "pluggy==1.5.0\n"})
    world.ok("lock")
    text = (world.pin / "cpu.lock").read_text()
    assert text.startswith("pluggy==1.5.0") and "--hash=sha256:" in text and "://" not in text


@pytest.fixture
def with_cuda(series):
    wheel = series.root / "vllm-1.0-cp38-abi3-manylinux1_x86_64.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("vllm/limits.py", LIMITS)
        archive.writestr("vllm/kernels/__init__.py", "NAME = 'from the wheel'")
    digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
    with series.toml.open("a") as toml:
        toml.write(f'[wheel]\nfilename = "{wheel.name}"\nsha256 = "{digest}"\npath = "{wheel}"\n')
        toml.write(
            '[backends.cuda]\nrecipe = "cuda-wheel"\nenvironment = "cpu"\nmin_driver = 525\n'
            'requires = ["pygments"]\n'
        )
    return series


def test_cuda_is_the_patched_python_over_the_wheels_kernels(with_cuda):
    code = "import vllm.kernels as k, vllm.limits as m; print(k.NAME, m.chat_limit())"
    assert "from the wheel 8" in with_cuda.ok("run", "--backend=cuda", "python", "-c", code)
    assert with_cuda.git("status", "--porcelain") == ""
    with_cuda.ok("build", "--backend=cpu")
    assert not (with_cuda.checkout / "vllm/kernels").exists()


@pytest.mark.parametrize("path", ["csrc/kernel.cpp", "csrc/new.cu", "CMakeLists.txt"])
def test_cuda_refuses_native_changes(with_cuda, path):
    write(with_cuda.checkout, {path: "changed"})
    output = with_cuda.refused("build", "--backend=cuda")
    assert path in output and "cuda-source" in output


@pytest.mark.parametrize(
    ("answer", "reason"),
    [("exit 9", "no NVIDIA GPU"), ("echo 'A100, 470.1, 8.0, 40000'", "driver version is 470")],
)
def test_test_gpu_stops_at_once_without_a_usable_gpu(with_cuda, tmp_path, answer, reason):
    write(tmp_path, {"bin/nvidia-smi": f"#!/bin/sh\n{answer}\n"})
    (tmp_path / "bin/nvidia-smi").chmod(0o755)
    env = {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
    output = with_cuda.refused("test-gpu", status=2, env=env)
    assert reason in output and "vllm-series check" in output


def test_the_wheel_is_reproducible_and_names_its_series(with_cuda, tmp_path):
    with_cuda.ok("wheel", "--backend=cuda")
    (wheel,) = with_cuda.root.glob("dist/*.whl")
    assert wheel.name.startswith("vllm-1.0+series.g")
    assert wheel.name.endswith("-cp38-abi3-manylinux1_x86_64.whl")
    assert "pluggy==" in next(with_cuda.root.glob("dist/*constraints.txt")).read_text()
    # Unpacking checks every file against RECORD.
    subprocess.run([sys.executable, "-m", "wheel", "unpack", wheel], cwd=tmp_path, check=True)
    (content,) = tmp_path.glob("vllm-1.0+*")
    assert "limit = 8" in (content / "vllm/limits.py").read_text()
    assert (content / "vllm/kernels/__init__.py").exists()
    metadata = next(content.glob("*.dist-info/METADATA")).read_text()
    assert "Requires-Dist: pluggy" in metadata and "xformers" not in metadata
    assert "Requires-Dist: pygments" in metadata

    other = World(tmp_path / "elsewhere")
    write(other.pin, with_cuda.patches() | {"upstream.toml": with_cuda.toml.read_bytes()})
    other.ok("wheel", "--backend=cuda", umask=0o077, env={"TZ": "Asia/Tokyo"})
    assert (other.root / "dist" / wheel.name).read_bytes() == wheel.read_bytes()

    other.replace(other.checkout / "vllm/limits.py", "limit = 8", "limit = 7")
    other.ok("wheel", "--backend=cuda")
    assert len(list(other.root.glob("dist/*.whl"))) == 2


def test_an_edit_through_a_link_does_not_reach_the_cache_and_is_set_aside(with_cuda):
    read = ("--backend=cuda", "python", "-c", "import vllm.kernels as k; print(k.NAME)")
    with_cuda.ok("run", *read)
    (with_cuda.checkout / "vllm/kernels/__init__.py").write_text("NAME = 'edited'")
    assert "from the wheel" in with_cuda.ok("run", "--base", *read)
    output = with_cuda.ok("run", *read)
    assert "from the wheel" in output and "cannot be edited" in output
    (saved,) = with_cuda.checkout.glob(".git/vllm-series-edited/**/__init__.py")
    assert saved.read_text() == "NAME = 'edited'"


@pytest.fixture
def library(world, tmp_path, monkeypatch):
    """A stand-in compiler makes the library of its name, its flags and the file `code`."""
    script = '#!/bin/sh\nfor last; do [ "$before" = -o ] && out=$last; before=$last; done\n'
    script += '[ -n "$out" ] || exit 0\nsaid=$(echo $(cat csrc/*.txt) "$0 $*" | tr -d \'"\\\\\')\n'
    script += 'case $out in *.o) echo "$said" >csrc/said.txt;; esac\n'
    script += f'echo "char *said = \\"$said\\"; $(cat "{tmp_path}/code")"'
    script += ' | cc -shared -fPIC -xc - -o "$out"'
    write(tmp_path, dict.fromkeys(("first", "second"), script) | {"torch.py": "", "code": ""})
    for name in ("first", "second"):
        (tmp_path / name).chmod(0o755)
    recipe = '"cpu-sources"\nlibrary = "vllm/k.so"\nsources = ["csrc/kernel.cpp"]\nflags = []'
    world.replace(world.toml, '"python-only"', recipe)
    monkeypatch.setattr(Job, "torch", Torch(tmp_path, 1, "include"))
    monkeypatch.chdir(tmp_path)

    def build(compiler, **variables):
        with mock.patch.dict(os.environ, variables, CXX=str(tmp_path / compiler)):
            backends.build_checkout(Project.open(world.root), None)
        return (world.checkout / "vllm/k.so").read_bytes()

    return build


def test_kernels_are_built_again_when_the_toolchain_changes(library):
    assert b"first" in library("first")
    assert b"second" in library("second")
    assert b"-DMINE" in library("second", CXXFLAGS="-DMINE")


def test_a_library_that_lacks_a_symbol_fails_the_build(library, tmp_path):
    library("first")
    write(tmp_path, {"code": "int absent(); int kernel() { return absent(); }"})
    with pytest.raises(SeriesError, match="undefined symbol: absent"):
        library("second")


@pytest.fixture
def recorded_builds(world, monkeypatch, tmp_path):
    """A job whose compilers only note what they were asked to do: (command, folder, variables)."""
    calls = []
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(cuda.files, "require_disk", lambda *_: None)
    monkeypatch.setattr(cuda, "_toolkit", lambda *_: ({}, {}))
    monkeypatch.setattr(Job, "torch", Torch(tmp_path, 1, "", cuda="13.0"))
    monkeypatch.setattr(
        Job, "run", lambda _, words, log, cwd, **env: calls.append((words, cwd, env))
    )
    return Job(Project.open(world.root).pin, Git(world.checkout), world.root), calls


def test_cuda_kernels_are_keyed_by_their_targets_and_share_a_build_folder(
    recorded_builds, monkeypatch, tmp_path
):
    job, calls = recorded_builds
    write(tmp_path, {"attention/CMakeLists.txt": ""})
    monkeypatch.setenv("VLLM_FLASH_ATTN_SRC_DIR", str(tmp_path / "attention"))
    config = {"environment": "cpu", "cuda": "0.0", "conda_packages": []}
    made = [
        cuda.with_cmake(job, CudaCMake(**config, targets=t)) for t in (["a"], ["a"], ["a", "b"])
    ]
    assert made[0] == made[1] != made[2]
    assert sum(words[:2] == ["cmake", "-G"] for words, _, _ in calls) == 2
    assert len({folder for _, folder, _ in calls}) == 1


def test_setup_py_builds_a_copy_of_the_tree_again_only_after_a_kernel_changes(recorded_builds):
    job, calls = recorded_builds
    config = CudaSetup(environment="cpu", conda_packages=[])
    first = cuda.with_setup_py(job, config)
    write(job.tree.path, {"vllm/limits.py": "# Python needs no build.\n"})
    assert cuda.with_setup_py(job, config) == first
    write(job.tree.path, {"csrc/kernel.cpp": "int other;\n"})
    assert cuda.with_setup_py(job, config) != first
    (words, folder, env), (_, again, _) = calls
    assert words[1:3] == ["setup.py", "build_ext"] and env["TORCH_CUDA_ARCH_LIST"] == "8.0"
    assert folder == again != job.tree.path
    assert (folder / "csrc/kernel.cpp").read_text() == "int other;\n"


def test_the_users_proxy_list_is_extended_and_their_uv_settings_are_ignored(world, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "mirror.example")
    monkeypatch.setenv("UV_TORCH_BACKEND", "cpu")
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:a-password@mirror.example")
    env = Runtime("cpu", "", "", "", "", {}, [], []).test_environ()
    assert env["NO_PROXY"] == env["no_proxy"] and "mirror.example,127.0.0.1" in env["no_proxy"]
    assert "a-password" not in repr(env) and "UV_TORCH_BACKEND" not in uv.uv("pip")[1]


def test_a_server_that_names_no_host_gets_loopback_in_a_test_and_only_there(serving):
    runtime = backends.build_checkout(serving.project, None)
    command = [runtime.vllm, "serve", "model", "--port", str(server.free_port())]
    assert b"--host" in subprocess.run(command, env=runtime.environ({}), capture_output=True).stderr
    log = serving.root / "log"
    with server.watch(command, int(command[-1]), log, env=runtime.test_environ(), cwd=serving.root):
        assert "--host 127.0.0.1" in log.read_text()


def test_naming_a_host_moves_only_the_api(monkeypatch, tmp_path):
    started = {}
    monkeypatch.setattr(os, "execvpe", lambda _, args, env: started.update(env, args=args))
    foreground.serve(Runtime("cpu", "", "", "", "", {}, [], []), str(tmp_path), ["--host", "::"])
    assert started["args"][-2:] == ["--host", "::"]
    assert (started["VLLM_HOST_IP"], started["VLLM_NO_USAGE_STATS"]) == ("127.0.0.1", "1")


def test_the_wheel_can_be_installed_with_its_own_constraints(tmp_path):
    stated = GENERATED["PKG-INFO"].replace("pluggy", "pluggy==0.1")
    world = World(tmp_path / "project", RELEASE | GENERATED | {"PKG-INFO": stated})
    world.ok("wheel")
    with zipfile.ZipFile(next(world.root.glob("dist/*.whl"))) as wheel:
        metadata = wheel.read(next(n for n in wheel.namelist() if n.endswith("METADATA"))).decode()
    constraints = next(world.root.glob("dist/*constraints.txt")).read_text().split()
    (needed,) = re.findall(r"Requires-Dist: (pluggy.*)", metadata)
    assert needed in constraints


def test_a_python_that_cannot_be_had_says_how_to_get_it(world):
    world.ok("build")
    world.replace(world.toml, 'version = "1.0"', 'version = "1.0"\npython = "3.99"')
    output = world.refused("build", status=2, env={"UV_PYTHON_DOWNLOADS": "never"})
    assert "needs Python 3.99" in output and "put python3.99 on PATH" in output
