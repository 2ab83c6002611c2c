"""Every release from 0.7 on has a CPU backend, without a line about it in its pin."""

import pytest

import real_releases
from vllm_series.build import cmake
from vllm_series.pins.pin import Pin
from world import write

PIN = """format = 2
version = "{}"
sdist = {{ filename = "vllm.tar.gz", sha256 = "{}" }}
environments.cuda = {{ exclude_newer = "2026-01-02" }}
backends.cuda = {{ recipe = "cuda-wheel", environment = "cuda" }}
"""


def config(tmp_path, version, more=""):
    write(tmp_path, {"upstream.toml": PIN.format(version, "0" * 64) + more})
    return Pin.load(tmp_path).config


@pytest.mark.parametrize("version", ["0.7.0", "0.9.2", "0.24.0", "0.29.1+gabc", "0.99.0"])
def test_a_pin_with_only_a_cuda_backend_gains_one(tmp_path, version):
    found = config(tmp_path, version)
    assert found.backends.keys() == {"cpu", "cuda"}
    assert str(found.environments["cpu"].exclude_newer) == "2026-01-02"


def test_an_older_release_gains_none(tmp_path):
    assert config(tmp_path, "0.6.3").backends.keys() == {"cuda"}


def test_a_pins_own_settings_lie_over_it(tmp_path):
    backend = config(tmp_path, "0.24.0", 'backends.cpu.env = { MINE = "1" }\n').backends["cpu"]
    assert backend.env.keys() > {"MINE"} and backend.flags


@pytest.mark.slow
@pytest.mark.usefixtures("real_downloads")
def test_the_sources_are_read_from_the_releases_own_build():
    pin = real_releases.PINS[-1]
    sources = cmake.sources_in(real_releases.read(pin, cmake.FILE).decode())
    assert "csrc/cpu/torch_bindings.cpp" in sources
    assert set(sources) <= set(real_releases.names_in(pin, "csrc"))
