import os

import pytest

from world import World


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path, shared_cache):
    """Shut out the developer's git configuration and cache; uv keeps its downloads."""
    home = os.environ.get("XDG_CACHE_HOME") or f"{os.environ['HOME']}/.cache"
    monkeypatch.setenv("UV_CACHE_DIR", os.environ.get("UV_CACHE_DIR", f"{home}/uv"))
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    config = tmp_path / "gitconfig"
    config.write_text("[user]\nname = Fork Owner\nemail = owner@example.org\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(shared_cache))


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
