"""patches/defaults.toml: the choices that name a model or a release, kept out of the code."""

from pathlib import Path
from typing import Literal

from vllm_series.pins.pin import Linter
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
    test_packages: list[str]
    eval_packages: list[str]
    # Tests for every new pin to list. We ship none: `check` chooses them for each series.
    upstream_tests: list[str] = []
    test_serve_args: list[str] = []
    live_cases: list[str] = []
    build_requirements: list[str] = []
    toolkit: list[str] = []
    # For a requirement that the package index can no longer meet, the one to use in its place.
    withdrawn: dict[str, str] = {}
    # How to run each linter that a release may take up.
    linters: dict[str, Linter] = {}


class Budget(Strict, frozen=True):
    # Older files have these two keys, which nothing reads.
    seconds: float = 0
    per_file: float = 0
    # The backstop for one test. Time spent waiting for a core does not count.
    per_test: float = 0


class Sampling(Strict, frozen=True):
    """Which tests of one file are run."""

    # Each function runs with its first few parameters, or more if it names or runs changed code.
    first_parameters: int = 2
    parameters: int = 16
    # After this many tests in a row that run no changed code, only those that name it are run.
    misses: int = 24
    # The most tests of a file, apart from those that name changed code.
    tests: int = 120


class EachPatch(Strict, frozen=True):
    """How far down its own ranking of the test files each patch goes."""

    # It stops once this many files have a passing test that runs its changed code,
    files: int = 5
    # or once `fewest_files` have, with this many such tests among them,
    fewest_files: int = 3
    tests: int = 60
    # or at the latest after this many files.
    most_files: int = 16


class UpstreamTests(Strict, frozen=True):
    cpu: Budget
    gpu: Budget
    # Text by which a test file shows that it needs a card, or a whole model.
    needs_card: list[str] = []
    # Models by their Hub ids. For each, its config.json, or nothing for that of the usual model.
    stand_ins: dict[str, dict[str, object]] = {}
    # For some of those, how many of the model's tokens to keep.
    vocabularies: dict[str, int] = {}
    each_patch: EachPatch = EachPatch()
    # A patch that brings tests of its own leans less on upstream's.
    each_patch_with_tests: EachPatch = EachPatch(files=2, fewest_files=1, tests=15, most_files=2)
    each_file: Sampling = Sampling()
    # How many files `check --quick` runs, and how much of each.
    quick_files: int = 3
    quick_file: Sampling = Sampling(first_parameters=1, parameters=6, misses=8, tests=30)


class BenchDefaults(Strict, frozen=True):
    sampling: dict[str, int | float]
    # Older files have this key, which nothing reads.
    earlier_harness: str = ""


class Defaults(Strict, frozen=True):
    format: Literal[1]
    pin: str
    model: str
    gpu: GpuGate
    new_pin: NewPin
    bench: BenchDefaults
    image: str = ""
    # The pins that come with the harness. Only the shipped file's list is read.
    shipped: list[str] = []
    # Where a project's own file lacks this, the shipped one's applies.
    upstream_tests: UpstreamTests | None = None
    # How to test a vLLM that is installed for the CPU, where the pin has no CPU backend to say.
    cpu_env: dict[str, str] = {}
    cpu_test_serve_args: list[str] = []
    # The config.json of `perf`'s cheap model. Without it, the shipped file's applies.
    cheap_model: dict[str, object] = {}


def load(patches: Path) -> Defaults:
    return formats.load(patches / FILE_NAME, Defaults, newest=FORMAT)
