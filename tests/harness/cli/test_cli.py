import shutil
import subprocess

import pytest

from vllm_series import cli
from world import ROOT, write


@pytest.fixture
def make(tmp_path):
    """Runs the real Makefile over a command that prints its arguments."""
    shutil.copy(ROOT / "Makefile", tmp_path)
    write(tmp_path, {"scripts/vllm-series": '#!/bin/sh\nprintf "%s\\0" "$@"\n'})
    (tmp_path / "scripts/vllm-series").chmod(0o755)

    def run(*args, **env):
        env = {"PATH": "/usr/bin:/bin", **env}
        done = subprocess.run(
            ["make", *args], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.split("\0")[:-1]

    return run


def test_make_passes_values_as_text(make, tmp_path):
    text = """--x '{"a": "it'"'"'s"}' $HOME $(shell touch ran) `touch ran`; # \\ ,"""
    assert make("serve", f"ARGS={text}", "PIN=1.0") == ["serve", "--pin=1.0", f"--args={text}"]
    assert not (tmp_path / "ran").exists()


def test_force_in_the_environment_is_not_force(make):
    assert make("apply", FORCE="1", SERIES_FORCE="1", PIN="1.0") == ["apply", "--pin=1.0"]


def test_every_option_of_every_target_is_reachable_from_make(make):
    for name in cli.cli.commands.keys() - {"run"}:
        options = {param.opts[0][2:] for param in cli.cli.commands[name].params} - {"root"}
        passed = make(name, *(f"{option.upper().replace('-', '_')}=x" for option in options))
        assert set(passed) == {name, *(f"--{option}=x" for option in options)}


def test_an_unknown_pin_lists_the_known(world):
    assert "1.0" in world.refused("apply", "--pin", "../1.0", status=2).splitlines()[-1]


def test_a_traceback_needs_verbose(world):
    world.toml.write_text("format = ")
    assert "upstream.toml" in world.refused("status")
    assert "Traceback" in world.start("status", "--verbose").communicate()[0]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_upstream_toml_as_an_editor_saved_it(world, encoding):
    text = world.toml.read_text().replace(world.sha256, world.sha256.upper())
    world.toml.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert "matches the patch files" in world.ok("status")


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("[environments.cpu]", '[environments.cpu]\nexclude_newer = "15/01/2025"', "exclude_newer"),
        ("format = 2", "format = 4", "Upgrade vllm-series"),
        ("local_paths", "local_path", "unknown field `local_path`"),
        ('version = "1.0"', "version = 1.0", "`version`"),
        ("[environments.cpu]", "", "needs [environments.cpu]"),
    ],
)
def test_a_mistake_in_upstream_toml_is_named(world, old, new, reason):
    world.replace(world.toml, old, new)
    assert reason in world.refused("status")


def test_init_copies_a_shipped_series_and_patches_uses_it(world, tmp_path):
    world.ok("init", "--pin", "0.6.6.post1")
    shipped = {path.name for path in (ROOT / "patches/0.6.6.post1").iterdir()}
    assert {path.name for path in (world.root / "patches/0.6.6.post1").iterdir()} == shipped
    assert "exists already" in world.refused("init", "--pin", "0.6.6.post1")

    shutil.copytree(world.pin, world.root / "mine/1.0")
    world.commit("Mine", {"mine": "x\n"})
    world.ok("export", "--patches", world.root / "mine/1.0")
    assert (world.root / "mine/1.0/0001-mine.patch").exists() and not world.patches()
