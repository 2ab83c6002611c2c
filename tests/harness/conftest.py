import os
import sys

import pytest

from serving_world import ServingWorld, lm_eval_lock
from vllm_series.system import cache
from world import World, write


def pytest_collection_modifyitems(items):
    """A test with a project of its own starts the harness many times, which takes seconds."""
    for item in items:
        if {"world", "eval_lock"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session")
def developers_cache():
    return cache.root()


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path, shared_cache, developers_cache):
    """Shut out the developer's git configuration and cache; uv keeps its downloads."""
    monkeypatch.setenv(
        "UV_CACHE_DIR", os.environ.get("UV_CACHE_DIR", str(developers_cache.with_name("uv")))
    )
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    config = tmp_path / "gitconfig"
    config.write_text("[user]\nname = Fork Owner\nemail = owner@example.org\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(shared_cache))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    # A saved result is reused only with the same variables, so each test has results of its own.
    monkeypatch.setenv("TEST_FOLDER", str(tmp_path))


@pytest.fixture
def real_downloads(monkeypatch, tmp_path, developers_cache):
    """A cache that shares the developer's real releases and environments, which never change."""
    own = tmp_path / "cache" / "vllm-series"
    own.mkdir(parents=True)
    for kind in ("bases", "downloads", "environments", "hashes"):
        (developers_cache / kind).mkdir(parents=True, exist_ok=True)
        (own / kind).symlink_to(developers_cache / kind)
    monkeypatch.setenv("XDG_CACHE_HOME", str(own.parent))


@pytest.fixture
def world(tmp_path):
    """A project with one tiny release, applied, and no patches."""
    made = World(tmp_path / "a project")
    made.ok("apply")
    return made


@pytest.fixture
def series(world):
    """The same with two exported patches, which touch different files."""
    world.change_limit()
    world.commit("[Doc] Describe it\n\nBecause.", {"docs/guide.md": "# Guide\n\nMore.\n"})
    world.ok("export")
    return world


@pytest.fixture(scope="session")
def eval_lock(tmp_path_factory):
    return lm_eval_lock(tmp_path_factory.mktemp("lm-eval"))


@pytest.fixture
def serving(tmp_path, eval_lock):
    """A project with an empty series on which `check` passes."""
    made = ServingWorld(tmp_path / "a project", eval_lock)
    made.ok("apply")
    return made


NVIDIA_SMI = """#!/usr/bin/env python3
import sys
cards = {cards!r}
if sys.argv[1] == "-L":
    print("GPU 0: H100 (UUID: GPU-aaaa0)\\n  MIG 1g.10gb     Device  0: (UUID: MIG-1)")
else:
    for card in cards:
        print(*(card[field] for field in sys.argv[1].split("=")[1].split(",")), sep=", ")
"""


@pytest.fixture
def cards(tmp_path, monkeypatch):
    """Puts an nvidia-smi on PATH. A card is (name, driver, capability, free GiB, total GiB)."""
    monkeypatch.setenv("PATH", f"{tmp_path / 'driver'}:{os.environ['PATH']}")

    def install(*cards):
        fields = ("name", "driver_version", "compute_cap", "memory.free", "memory.total", "uuid")
        rows = [(*c[:3], c[3] * 1024, c[4] * 1024, f"GPU-aaaa{n}") for n, c in enumerate(cards)]
        listed = [dict(zip(fields, row, strict=True)) for row in rows]
        script = NVIDIA_SMI.format(cards=listed).replace("/usr/bin/env python3", sys.executable)
        write(tmp_path, {"driver/nvidia-smi": script})
        (tmp_path / "driver/nvidia-smi").chmod(0o755)

    return install
