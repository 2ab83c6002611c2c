"""A pin: one folder with upstream.toml, lock files and a series. See docs/pins.md."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field

from vllm_series.system import formats
from vllm_series.system.errors import SeriesError, UsageError
from vllm_series.system.formats import Strict

FILE_NAME = "upstream.toml"
FORMAT = 1

Sha256 = Annotated[str, Meta(pattern=r"^[0-9a-fA-F]{64}$")]
Day = Annotated[str, Meta(pattern=r"^\d{4}-\d\d-\d\d$")]
Name = Annotated[str, Meta(pattern=r"^[0-9A-Za-z][0-9A-Za-z.+_-]*$")]


class Download(Strict, frozen=True):
    """A release file: by name from the package index, or at `path` from the pin's folder."""

    filename: Name
    sha256: Sha256
    path: str | None = None


class Repository(Strict, frozen=True):
    repository: str
    commit: Annotated[str, Meta(pattern=r"^[0-9a-f]{40}$")]


class Environment(Strict, frozen=True):
    """What `make lock` resolves into <name>.lock."""

    files: list[str] = []
    packages: list[str] = []
    exclude_newer: Day | None = None
    disk_gib: float = 1


class _Backend(Strict, frozen=True, tag_field="recipe", kw_only=True):
    environment: Name
    local_version: str = ""
    env: dict[str, str] = {}
    serve_args: list[str] = []
    test_serve_args: list[str] = []
    extra_files: dict[str, str] = {}
    entry_points: dict[str, dict[str, str]] = {}
    requires: list[str] = []


class PythonOnly(_Backend, frozen=True, tag="python-only", kw_only=True):
    pass


class CpuCMake(_Backend, frozen=True, tag="cpu-cmake", kw_only=True):
    conda_packages: list[str] = []


class Edit(Strict, frozen=True):
    file: str
    old: str
    new: str


class CpuSources(_Backend, frozen=True, tag="cpu-sources", kw_only=True):
    library: str
    sources: list[str]
    flags: list[str]
    generators: list[str] = []
    edits: list[Edit] = []


class _Cuda(_Backend, frozen=True, kw_only=True):
    min_driver: int = 0
    min_capability: float = 0


class CudaWheel(_Cuda, frozen=True, tag="cuda-wheel", kw_only=True):
    pass


class CudaCMake(_Cuda, frozen=True, tag="cuda-cmake", kw_only=True):
    cuda: str
    conda_packages: list[str]
    targets: list[str]


Backend = PythonOnly | CpuCMake | CpuSources | CudaWheel | CudaCMake


class Unit(Strict, frozen=True):
    folder: str = "."
    upstream: list[str] = []
    gpu: list[str] = []
    unavailable: dict[str, str] = {}


class Live(Strict, frozen=True):
    cases: list[str] = []
    gpu_variants: dict[str, dict[str, str]] = {}
    traits: list[str] = []
    server_args: list[str] = []


class Accuracy(Strict, frozen=True):
    base_default: Literal["vllm", "auto"] = "auto"


class Linter(Strict, frozen=True):
    command: Annotated[list[str], Meta(min_length=1)]
    files: list[str] = field(default_factory=lambda: ["*.py"])
    exclude: list[str] = []


class Config(Strict, frozen=True):
    format: Literal[1]
    version: Name
    python: str = "3.11"
    sdist: Download | None = None
    git: Repository | None = None
    wheel: Download | None = None
    native_paths: list[str] = field(
        default_factory=lambda: ["CMakeLists.txt", "cmake", "csrc", "rust", "setup.py"]
    )
    local_paths: list[str] = []
    environments: dict[Name, Environment] = {}
    backends: dict[Name, Backend] = {}
    unit: Unit = Unit()
    live: Live = Live()
    accuracy: Accuracy = Accuracy()
    linters: dict[str, Linter] = {}

    def __post_init__(self) -> None:
        if (self.sdist is None) == (self.git is None):
            raise ValueError("give exactly one of [sdist] and [git]")
        for name, backend in self.backends.items():
            if backend.environment not in self.environments:
                raise ValueError(f"backend {name} needs [environments.{backend.environment}]")


@dataclass(frozen=True)
class Pin:
    folder: Path
    config: Config

    @classmethod
    def load(cls, folder: Path) -> "Pin":
        return cls(folder, formats.load(folder / FILE_NAME, Config, newest=FORMAT))

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def file(self) -> Path:
        return self.folder / FILE_NAME

    @property
    def base_key(self) -> str:
        """Identifies the unpatched source."""
        if self.config.git:
            return f"{self.config.version}-{self.config.git.commit}"
        assert self.config.sdist
        return f"{self.config.version}-{self.config.sdist.sha256.lower()}"

    def backend(self, name: str) -> Backend:
        if name not in self.config.backends:
            known = ", ".join(self.config.backends) or "none"
            raise UsageError(f"pin {self.name} has no backend {name!r}", f"It has: {known}.")
        return self.config.backends[name]

    def environment(self, name: str) -> Environment:
        if name not in self.config.environments:
            raise SeriesError(f"{self.file} has no [environments.{name}]")
        return self.config.environments[name]

    def lock_file(self, environment: str) -> Path:
        return self.folder / f"{environment}.lock"
