"""A pin: a folder with upstream.toml, lock files and a series. docs/pins.md describes each key."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Final, Literal

from msgspec import Meta, Struct, field

from vllm_series.pins import cpu_ranges, layers
from vllm_series.pins.gate import Format1Accuracy, Gate
from vllm_series.pins.perf import Perf
from vllm_series.system import formats
from vllm_series.system.errors import SeriesError, UsageError
from vllm_series.system.formats import Strict, matching

FILE_NAME = "upstream.toml"
FORMAT: Final = 3

Sha256 = Annotated[str, matching(r"^[0-9a-fA-F]{64}$", "a sha256, of 64 hexadecimal digits")]
Day = Annotated[str, matching(r"^\d{4}-\d\d-\d\d$", "a day, such as 2025-01-31")]
Name = Annotated[
    str, matching(r"^[0-9A-Za-z][0-9A-Za-z.+_-]*$", "a name of letters, digits and . + _ -")
]
_Module = Annotated[str, matching(r"^[A-Za-z_]\w*$", "the name of a top-level module")]
_Capability = Annotated[str, matching(r"^\d+\.\d$", "a compute capability, such as 8.0")]


class Download(Strict, frozen=True):
    """A release file: by name from the package index, or at `path` from the pin's folder."""

    filename: Name
    sha256: Sha256
    path: str | None = None


class Repository(Strict, frozen=True):
    repository: str
    commit: Annotated[str, matching(r"^[0-9a-f]{40}$", "a whole commit id")]


class Environment(Strict, frozen=True):
    """The packages that are resolved into <name>.lock."""

    files: list[str] = []
    packages: list[str] = []
    # A requirement file of the tree, from which those of `packages` with no version take theirs.
    versions_from: str = ""
    # For a package: files of the tree that may have the version with which upstream tests it.
    as_tested: dict[str, list[str]] = {}
    exclude_newer: Day | None = None
    disk_gib: float = 1
    exclude: list[str] = []
    # Requirements that replace whatever else asks for the same package.
    overrides: list[str] = []
    # Slow modules that are imported once, for all the processes of a run.
    preload: list[str] = []
    # Variables for those processes, in which {env} stands for the environment's folder.
    preload_env: dict[str, str] = {}
    # Modules of vLLM that are imported once, for all the servers of the live tests.
    preload_vllm: list[str] = []

    def __post_init__(self) -> None:
        if self.exclude_newer:
            try:
                date.fromisoformat(self.exclude_newer)
            except ValueError:
                raise ValueError(f"exclude_newer {self.exclude_newer} is not a real day") from None


class _Backend(Strict, frozen=True, tag_field="recipe", kw_only=True):
    environment: Name
    local_version: str = ""
    env: dict[str, str] = {}
    test_env: dict[str, str] = {}
    serve_args: list[str] = []
    test_serve_args: list[str] = []
    # Modules that fail to import in a test, as if they were not installed.
    test_without: list[_Module] = []
    extra_files: dict[str, str] = {}
    entry_points: dict[str, dict[str, str]] = {}
    requires: list[str] = []
    # Whether this CPU build works with torch.compile, so that a rehearsal can try that.
    can_compile: bool = False
    # Those of the API probes' optional features with which its engine dies now and then.
    lacks: list[str] = []


class PythonOnly(_Backend, frozen=True, tag="python-only", kw_only=True):
    pass


class CpuCMake(_Backend, frozen=True, tag="cpu-cmake", kw_only=True):
    conda_packages: list[str] = []


class Edit(Strict, frozen=True):
    file: str
    old: str
    new: str
    # Whether it is left out of a release that lacks `old`.
    optional: bool = False


class CpuSources(_Backend, frozen=True, tag="cpu-sources", kw_only=True):
    library: str
    flags: list[str]
    # Without any, the sources, the generators and the C++ standard are those of upstream's CMake.
    sources: list[str] = []
    # Patterns of upstream's sources to leave out, and sources to add.
    leave_out: list[str] = []
    more_sources: list[str] = []
    generators: list[str] = []
    edits: list[Edit] = []


class Cuda(_Backend, frozen=True, kw_only=True):
    """What the recipes that run on an NVIDIA GPU have in common."""

    min_driver: int = 0
    min_capability: float = 0
    max_capability: float | None = None
    # A newer driver that cards from some capability upwards need, as in { "12.0" = 595 }.
    min_driver_from: dict[_Capability, int] = {}


class CudaWheel(Cuda, frozen=True, tag="cuda-wheel", kw_only=True):
    pass


class CudaCMake(Cuda, frozen=True, tag="cuda-cmake", kw_only=True):
    cuda: str
    conda_packages: list[str]
    targets: list[str]


class CudaSetup(Cuda, frozen=True, tag="cuda-setup", kw_only=True):
    # The toolkit. In each, {cuda} stands for the version of CUDA that torch was built with.
    conda_packages: list[str]


Backend = PythonOnly | CpuCMake | CpuSources | CudaWheel | CudaCMake | CudaSetup


class Needs(Strict, frozen=True):
    """What one of upstream's GPU tests needs. Where that is lacking, it is reported as not run."""

    gpu_gib: float = 0
    # The share of the card's total memory that must be free. A `vllm serve` takes what there is.
    gpu_share: float = 0
    min_capability: float = 0
    # Models whose download needs a Hugging Face token.
    gated: list[str] = []
    # The size in GiB of each model that it downloads.
    downloads: dict[str, float] = {}
    # The small files that it downloads from vLLM's own store, by their paths there.
    assets: list[str] = []


class Unit(Strict, frozen=True):
    folder: str = "."
    upstream: list[str] = []
    gpu: list[str] = []
    unavailable: dict[str, str] = {}
    needs: dict[str, Needs] = {}
    # Upstream's tests that the series deletes, each with the reason.
    removed: dict[str, str] = {}
    # Those of `upstream` that any tokenizer and config will do for. On a CPU they get stand-ins.
    with_stand_ins: list[str] = []


class Static(Strict, frozen=True):
    # Names that the static step cannot find, each with the reason why it is there at run time.
    accept: dict[str, str] = {}


class Engine(Strict, frozen=True):
    """A further engine of the release, on which `test-gpu` repeats the live tests and the gate."""

    env: dict[str, str]
    # Added to the pin's traits. The gate knows two; see checks/accuracy/completions.py.
    traits: list[str] = []
    # Whether its --gpu-memory-utilization also counts what other processes hold.
    memory_counts_others: bool = False
    # A folder in the pin's with a vLLM plugin that lets this engine run on the CPU.
    rehearsal: str = ""


class Live(Strict, frozen=True):
    cases: list[str] = []
    gpu_variants: dict[str, dict[str, str]] = {}
    traits: list[str] = []
    server_args: list[str] = []
    engines: dict[str, Engine] = {}
    # Further models that the cases load, for `fetch`.
    models: list[str] = []
    # Slow cases, which only `check --thorough` runs.
    thorough: list[str] = []
    # More arguments for a CPU server with the shipped tests' small context, to start it sooner.
    small_cpu_server_args: list[str] = []
    # More arguments for a GPU server of a one-layer model, whose KV cache would else be huge.
    small_gpu_server_args: list[str] = []

    @property
    def all_engines(self) -> dict[str, Engine]:
        """The engines, with format 1's `gpu_variants`, which had variables and nothing else."""
        return {name: Engine(env) for name, env in self.gpu_variants.items()} | self.engines


class Bench(Strict, frozen=True):
    """What the benchmarks need to know about a release and its series."""

    # The file that is edited before a `check` is timed.
    edit: str = "vllm/__init__.py"
    # How many times that `check` is timed.
    edit_rounds: Annotated[int, Meta(ge=1)] = 2
    # Arguments that switch the series' limits on, for a server that is timed against one without.
    limits: list[str] = []
    # Scripts in the pin's folder, by name. Each prints one JSON object: what it timed, in seconds.
    scripts: dict[str, str] = {}


class Linter(Strict, frozen=True):
    command: Annotated[list[str], Meta(min_length=1)]
    files: list[str] = field(default_factory=lambda: ["*.py"])
    exclude: list[str] = []

    @property
    def script(self) -> str | None:
        """Its path in the tree, if it is one of upstream's own scripts."""
        match self.command:
            case ["python", path, *_] if path.endswith(".py"):
                return path
        return None


class Config(Strict, frozen=True):
    format: Literal[1, 2, 3]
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
    accuracy: Format1Accuracy = Format1Accuracy()
    linters: dict[str, Linter] = {}
    gate: Gate | None = None
    model: str | None = None
    bench: Bench = Bench()
    static: Static = Static()
    perf: Perf = Perf()
    # For each file in the pin's folder that holds an RFC, the slugs of the patches that need it.
    rfcs: dict[str, list[str]] = {}
    # The patches that nothing here can test, by their slugs, each with the reason.
    untested: dict[str, Annotated[str, Meta(min_length=1)]] = {}

    def __post_init__(self) -> None:
        if (self.sdist is None) == (self.git is None):
            raise ValueError("give exactly one of [sdist] and [git]")
        if self.format > 1 and self.accuracy != Format1Accuracy():
            raise ValueError("[accuracy] belongs to format 1; format 2 has [gate] in its place")
        if stray := [test for test in self.unit.needs if test not in self.unit.gpu]:
            raise ValueError(f"[unit.needs] names {stray[0]}, which is not in `gpu`")
        for name, backend in self.backends.items():
            if backend.environment not in self.environments:
                raise ValueError(f"backend {name} needs [environments.{backend.environment}]")

    def is_native(self, path: str) -> bool:
        """Whether a file of the tree is one of those from which the kernels are built."""
        return any(f"{path}/".startswith(f"{name.rstrip('/')}/") for name in self.native_paths)


class _Following(Struct):
    follows: Name
    without: list[Annotated[list[str], Meta(min_length=1)]] = []


def _leader_folder(folder: Path, own: dict[str, Any]) -> Path | None:
    if "follows" not in own:
        return None
    leader = folder.parent / formats.convert(own, _Following, folder / FILE_NAME).follows
    if not (leader / FILE_NAME).is_file():
        raise SeriesError(
            f"{folder / FILE_NAME} follows the pin {leader.name}, and there is no {leader}",
            "A pin that follows another stores only what differs, so it needs that one beside it.",
        )
    return leader


def stated_settings(folder: Path, followers: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Return what a pin's upstream.toml says, together with those of the pins that it follows."""
    if folder in followers:
        raise SeriesError(f"{folder / FILE_NAME} follows a pin that follows it")
    own: dict[str, Any] = formats.parse(folder / FILE_NAME, newest=FORMAT)
    if not (leader := _leader_folder(folder, own)):
        return own
    return dict(layers.following(stated_settings(leader, (*followers, folder)), own))


@dataclass(frozen=True)
class Pin:
    folder: Path
    config: Config
    # The pin that it follows, from which it takes whatever it does not store.
    leader: "Pin | None" = None

    @classmethod
    def load(cls, folder: Path) -> "Pin":
        settings = cpu_ranges.with_cpu_backend(stated_settings(folder))
        config = formats.convert(settings, Config, folder / FILE_NAME)
        leader = _leader_folder(folder, formats.parse(folder / FILE_NAME, newest=FORMAT))
        return cls(folder, config, cls.load(leader) if leader else None)

    def path(self, name: str) -> Path:
        """Return a file or folder that the settings name: the pin's own, or else its leader's."""
        if self.leader and not (self.folder / name).exists():
            return self.leader.path(name)
        return self.folder / name

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def file(self) -> Path:
        return self.folder / FILE_NAME

    @property
    def gate(self) -> Gate:
        config = self.config
        return config.gate or (config.accuracy.as_gate() if config.format == 1 else Gate())

    @property
    def base_key(self) -> str:
        """Text that identifies the unpatched source."""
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
        """A leader's lock file serves if it has the same packages, none of them from the tree."""
        own = self.folder / f"{environment}.lock"
        spec = self.config.environments.get(environment)
        if not (self.leader and spec) or spec.files or own.exists():
            return own
        is_same = self.leader.config.environments.get(environment) == spec
        return self.leader.lock_file(environment) if is_same else own
