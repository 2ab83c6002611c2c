"""patches/defaults.toml: the choices that name a model or a release, kept out of the code."""

from pathlib import Path
from typing import Literal

from vllm_series.system import formats
from vllm_series.system.formats import Strict

FILE_NAME = "defaults.toml"
FORMAT = 1


class GpuGate(Strict, frozen=True):
    model: str
    task: str
    download_gib: float = 0


class NewPin(Strict, frozen=True):
    requirements: list[str]
    upstream_tests: list[str]
    test_packages: list[str]
    eval_packages: list[str]
    test_serve_args: list[str] = []
    live_cases: list[str] = []
    build_requirements: list[str] = []
    toolkit: list[str] = []
    # For a requirement that the package index can no longer meet, the one to use in its place.
    withdrawn: dict[str, str] = {}


class BenchDefaults(Strict, frozen=True):
    sampling: dict[str, int | float]
    earlier_harness: str


class Defaults(Strict, frozen=True):
    format: Literal[1]
    pin: str
    model: str
    gpu: GpuGate
    new_pin: NewPin
    bench: BenchDefaults
    image: str = ""
    # How to test a vLLM that is installed for the CPU, where the pin has no CPU backend to say.
    cpu_env: dict[str, str] = {}
    cpu_test_serve_args: list[str] = []


def load(patches: Path) -> Defaults:
    return formats.load(patches / FILE_NAME, Defaults, newest=FORMAT)
