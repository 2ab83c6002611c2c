import os
import shutil
import subprocess
import sys
import tomllib

import pytest

from vllm_series.pins import project
from vllm_series.pins.pin import Pin
from world import (
    GENERATED,
    LIMITS,
    RELEASE,
    ROOT,
    World,
    commit,
    git,
    make_sdist,
    upstream_clone,
    write,
)


def settings(world, name):
    return tomllib.loads((world.root / "patches" / name / "upstream.toml").read_text())


def test_init_takes_an_sdist_and_leaves_out_what_upstreams_wheel_does(world, tmp_path, cards):
    cards()
    files = {"requirements/cuda.txt": "pluggy\nhuge-cubin==1\n", "setup.py": 'skip("huge-cubin")'}
    sdist = make_sdist(tmp_path / "vllm-2.0.tar.gz", RELEASE | GENERATED | files)
    said = world.ok("init", "--version", sdist)
    assert "Without a GPU" not in said
    assert "cpu" in Pin.load(world.root / "patches/2.0").config.backends
    assert settings(world, "2.0")["environments"]["cuda"]["exclude"] == ["huge-cubin"]
    assert [path.name for path in world.root.glob("patches/2.0/*")] == ["upstream.toml"]
    assert "with 0 patches" in world.ok("apply", "--pin", "2.0")


def test_init_takes_a_clone(world, tmp_path):
    world.ok("init", "--version", upstream_clone(tmp_path / "clone"))
    (made,) = world.root.glob("patches/0.0.0+g*")
    world.ok("apply", "--pin", made.name)


@pytest.mark.parametrize("content", [None, {"README": "another project"}])
def test_an_init_that_fails_leaves_nothing(world, tmp_path, content):
    sdist = tmp_path / "vllm-2.0.tar.gz"
    make_sdist(sdist, content) if content else sdist.write_text("not an archive")
    world.refused("init", "--version", sdist)
    assert [path.name for path in world.root.glob("patches/*")] == ["1.0"]


@pytest.mark.parametrize("command", [("init", "--version"), ("rebase", "--to")])
def test_a_shipped_release_brings_its_backends_and_not_its_series(series, tmp_path, command):
    series.ok(*command, make_sdist(tmp_path / "vllm-0.35.0.tar.gz", RELEASE))
    made = settings(series, "0.35.0")
    backends = Pin.load(series.root / "patches/0.35.0").config.backends
    assert backends.keys() == {"cpu", "cuda", "cuda-source"} and "gate" not in made
    assert not {"perf", "rfcs"} & made.keys() and not list(series.root.glob("patches/*/rfc.md"))
    assert "with_stand_ins" not in made["unit"]
    assert set(made["live"]["cases"]) <= {"test_smoke.py"}
    assert made.get("local_paths") == (["fork-only"] if command[0] == "rebase" else None)


def test_rebase_takes_the_new_releases_versions_and_keeps_the_users(tmp_path):
    world = World(tmp_path / "p", RELEASE | {"requirements-cpu.txt": "torch==2.5.1+cpu\nx==1\n"})
    mine = 'files = ["requirements-cpu.txt"]\npackages = ["torch==2.5.1", "mine==3", "x"]\n'
    world.replace(world.toml, "[environments.cpu]\n", f"[environments.cpu]\n{mine}")
    newer = {"requirements/cpu.txt": "torch==2.9.0+cpu\nx==2\n"}
    world.ok("rebase", "--to", make_sdist(tmp_path / "vllm-2.0.tar.gz", RELEASE | newer))
    assert settings(world, "2.0")["environments"]["cpu"] == {
        "files": ["requirements/cpu.txt"],
        "packages": ["torch==2.9.0", "mine==3", "x"],
    }


@pytest.mark.parametrize("rev", ["v0.2.0", '"v0.2.0"', "0123abc  # frozen: v0.2.0"])
def test_rebase_takes_a_linters_version_from_pre_commit(tmp_path, rev):
    def hooks(rev):
        config = f"repos:\n- repo: https://example.invalid/ruff-pre-commit\n  rev: {rev}\n"
        return RELEASE | {".pre-commit-config.yaml": config}

    world = World(tmp_path / "p", hooks("v0.1.0"))
    world.replace(
        world.toml, "[environments.cpu]\n", '[environments.cpu]\npackages = ["ruff==0.1.0"]\n'
    )
    world.ok("rebase", "--to", make_sdist(tmp_path / "vllm-2.0.tar.gz", hooks(rev)))
    assert settings(world, "2.0")["environments"]["cpu"]["packages"] == ["ruff==0.2.0"]


def test_rebase_gives_the_linters_the_packages_that_the_new_release_does(tmp_path):
    def hooks(packages):
        hook = "  - {{id: {}, additional_dependencies: [{}]}}\n"
        config = "repos:\n- hooks:\n" + hook.format("mypy", packages) + hook.format("docs", "x")
        return RELEASE | {".pre-commit-config.yaml": config}

    world = World(tmp_path / "p", hooks("types-a, types-b"))
    world.replace(world.toml, "lint]\n", 'lint]\npackages = ["types-a", "types-b", "mine"]\n')
    world.replace(world.toml, "[linters]\n", '[linters]\nmypy = { command = ["mypy"] }\n')
    newer = make_sdist(tmp_path / "vllm-2.0.tar.gz", hooks("types-b, types-c"))
    assert "no longer need types-a" in world.ok("rebase", "--to", newer)
    packages = settings(world, "2.0")["environments"]["lint"]["packages"]
    assert packages == ["types-b", "mine", "types-c"]


def test_rebase_runs_upstreams_own_lint_scripts_for_as_long_as_the_release_has_them(tmp_path):
    old, new = "tools/old.py", "tools/pre_commit/check_spdx_header.py"
    world = World(tmp_path / "p", RELEASE | {old: ""})
    world.replace(world.toml, "[linters]\n", f'[linters]\nold.command = ["python", "{old}"]\n')
    world.ok("rebase", "--to", make_sdist(tmp_path / "vllm-2.0.tar.gz", RELEASE | {new: ""}))
    linters = settings(world, "2.0")["linters"]
    assert linters.keys() == {"ruff", "check-spdx-header"}
    assert linters["check-spdx-header"]["command"] == ["python", new]


@pytest.mark.parametrize(("limit", "opens"), [("16", "pr"), ("32", "issue")])
def test_the_pipeline_opens_one_pull_request_or_one_issue(series, tmp_path, limit, opens):
    gh = f"""#!/bin/sh
if [ "$2" = list ]; then cat {tmp_path}/titles; exit; fi
echo "$4" >>{tmp_path}/titles; echo "$1" >>{tmp_path}/opened; cat >{tmp_path}/body
"""
    wrapper = f'#!/bin/sh\nexec {sys.executable} -m vllm_series "$@" --root .\n'
    write(tmp_path, {"titles": "", "bin/gh": gh, "bin/harness": wrapper})
    for script in tmp_path.glob("bin/*"):
        script.chmod(0o755)
    git(tmp_path, "init", "-q", "--bare", "origin")
    git(series.root, "init", "-q")
    git(series.root, "remote", "add", "origin", tmp_path / "origin")
    commit(series.root, "Start", {".gitignore": "/work\n"})
    files = RELEASE | GENERATED | {"vllm/limits.py": "import os\n" + LIMITS.replace("16", limit)}
    env = os.environ | {
        "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT / "harness"),
        "VLLM_SERIES": "harness",
        "TO": str(make_sdist(tmp_path / "vllm-2.0.tar.gz", files)),
    }
    for _ in range(2):
        subprocess.run([ROOT / "ci/move-to-release"], cwd=series.root, env=env, check=True)
    assert (tmp_path / "opened").read_text().split() == [opens]
    assert ("conflict: vllm/limits.py" in (tmp_path / "body").read_text()) == (opens == "issue")
    pushed = git(tmp_path / "origin", "ls-tree", "-r", "--name-only", "vllm-2.0", check=False)
    assert ("patches/1.0/series.toml" in pushed) == (opens == "pr")


def test_a_pin_of_the_users_in_a_clone_is_not_taken_for_a_shipped_one(world, monkeypatch):
    shutil.copy(ROOT / "patches/defaults.toml", world.root / "patches")
    shutil.copytree(ROOT / "patches/0.6.6.post1", world.root / "patches/0.6.6.post1")
    monkeypatch.setattr(project, "SHIPPED", world.root)
    assert project.shipped_pin("0.6.6.post1") and not project.shipped_pin("1.0")


def test_rebase_keeps_the_build_tools_and_the_comments(tmp_path):
    files = RELEASE | GENERATED | {"requirements/build.txt": "cmake\n", "setup.py": 'run("cmake")'}
    world = World(tmp_path / "p", files)
    mine = '# Why.\n[environments.cpu]\nfiles = ["requirements/build.txt"]\n'
    world.replace(world.toml, "[environments.cpu]\n", mine)
    world.ok("rebase", "--to", make_sdist(tmp_path / "vllm-2.0.tar.gz", files))
    assert "exclude" not in settings(world, "2.0")["environments"]["cpu"]
    assert mine in (world.root / "patches/2.0/upstream.toml").read_text()


def test_a_tool_in_an_environment_of_its_own_keeps_its_version(tmp_path):
    files = RELEASE | {"requirements-test.txt": "lm-eval==0.4.4\n"}
    world = World(tmp_path / "p", files)
    mine = '[environments.eval]\npackages = ["lm-eval==0.4.13"]\n[environments.cpu]'
    world.replace(world.toml, "[environments.cpu]", mine)
    world.ok("rebase", "--to", make_sdist(tmp_path / "vllm-2.0.tar.gz", files))
    assert settings(world, "2.0")["environments"]["eval"]["packages"] == ["lm-eval==0.4.13"]
