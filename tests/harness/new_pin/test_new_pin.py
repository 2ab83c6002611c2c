import os
import shutil
import subprocess
import tomllib

import pytest

from vllm_series.pins import project
from world import GENERATED, RELEASE, ROOT, World, make_sdist, upstream_clone, write


def settings(world, name):
    return tomllib.loads((world.root / "patches" / name / "upstream.toml").read_text())


def test_init_takes_an_sdist_and_leaves_out_what_upstreams_wheel_does(world, tmp_path, cards):
    cards()
    files = {"requirements/cuda.txt": "pluggy\nhuge-cubin==1\n", "setup.py": 'skip("huge-cubin")'}
    sdist = make_sdist(tmp_path / "vllm-2.0.tar.gz", RELEASE | GENERATED | files)
    said = world.ok("init", "--version", sdist)
    assert "Without a GPU you can still:" in said
    assert max(line.count("`") for line in said.splitlines()) == 2, "one command a line"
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
    assert made["backends"]["cpu"]["recipe"] == "cpu-sources" and "gate" not in made
    assert (series.root / "patches/0.35.0/standalone_cpu.py").exists()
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


def test_the_pipeline_reports_once_for_each_release(tmp_path):
    scripts = {
        "series": """case "$*" in *--json*) printf '{"to": "%s"}' $RELEASE;; esac; exit 1""",
        "gh": 'if [ "$2" = list ]; then cat issues; else echo "$4" >>issues; fi',
    }
    write(
        tmp_path, {"issues": "", **{name: f"#!/bin/sh\n{text}\n" for name, text in scripts.items()}}
    )
    for name in scripts:
        (tmp_path / name).chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "VLLM_SERIES": "series", "PIN": "1.0"}
    for release in ("2.0", "2.0", "2.0.1"):
        subprocess.run(
            [ROOT / "ci/report-release"], cwd=tmp_path, env=env | {"RELEASE": release}, check=True
        )
    assert (tmp_path / "issues").read_text() == "Series 1.0 on vLLM 2.0\nSeries 1.0 on vLLM 2.0.1\n"


def test_a_pin_of_the_users_in_a_clone_is_not_taken_for_a_shipped_one(world, monkeypatch):
    shutil.copy(ROOT / "patches/defaults.toml", world.root / "patches")
    shutil.copytree(ROOT / "patches/0.35.0", world.root / "patches/0.35.0")
    monkeypatch.setattr(project, "SHIPPED", world.root)
    assert project.shipped_pin("0.35.0") and not project.shipped_pin("1.0")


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
