"""A source tree made runnable: environment, kernels and package metadata."""

import os
from collections.abc import Mapping
from pathlib import Path

import msgspec

from vllm_series.pins.pin import (
    Backend,
    CpuCMake,
    CpuSources,
    CudaCMake,
    CudaWheel,
    Pin,
    PythonOnly,
)
from vllm_series.runtime import cpu, cuda, environment, gpu, links, metadata
from vllm_series.runtime.job import Job
from vllm_series.system import cache, files, process
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import Git

# For every server and test that the harness starts itself.
PRIVATE = {
    "DO_NOT_TRACK": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
}
_GIB_PER_SERVER = 5
_MOST_SERVERS = 4


class Runtime(msgspec.Struct, frozen=True):
    """All that is needed to run a tree. Plain data, so that it can be handed to pytest."""

    backend: str
    tree: str
    env: str
    site: str
    kernels: str
    variables: dict[str, str]
    serve_args: list[str]
    test_serve_args: list[str]

    @property
    def python(self) -> str:
        return f"{self.env}/bin/python"

    @property
    def vllm(self) -> str:
        return f"{self.site}/bin/vllm"

    @property
    def on_gpu(self) -> bool:
        return self.backend.startswith("cuda")

    @property
    def identity(self) -> str:
        """All that decides how a tree runs, apart from its Python files."""
        return repr(msgspec.structs.replace(self, tree=""))

    def capacity(self, per_core: int = 1) -> int:
        """How many test servers to run at once. Their start is serial, so this pays on the CPU."""
        most = 1 if self.on_gpu else _MOST_SERVERS
        return min(process.parallel_jobs(_GIB_PER_SERVER, per_core), most)

    def environ(self, outer: Mapping[str, str]) -> dict[str, str]:
        """`outer`, with this tree and its environment in front."""

        def first(name: str, *folders: str) -> str:
            return os.pathsep.join([*folders, *filter(None, [outer.get(name)])])

        return {
            **self.variables,
            **outer,
            "PATH": first("PATH", f"{self.site}/bin", f"{self.env}/bin"),
            "PYTHONPATH": first("PYTHONPATH", self.tree, self.site),
            "VIRTUAL_ENV": self.env,
        }

    def test_environ(self) -> dict[str, str]:
        """For the harness's own checks: loopback only, and no usage reports."""
        proxy_free = {"no_proxy": ",".join(filter(None, ["127.0.0.1", os.getenv("no_proxy")]))}
        # OpenMP threads spin as they wait, so more threads than free cores is very slow.
        threads = {"OMP_NUM_THREADS": str(max(1, process.cores() // _MOST_SERVERS))}
        outer = threads | environment.activated(Path(self.env))
        return self.environ(outer) | PRIVATE | proxy_free


def default_backend(pin: Pin) -> str:
    backends = pin.config.backends
    return "cuda" if "cuda" in backends and ("cpu" not in backends or gpu.find()) else "cpu"


def build(pin: Pin, tree: Git, backend_name: str | None) -> Runtime:
    """Whatever is missing is made; after a change to Python files alone, nothing is."""
    name = backend_name or default_backend(pin)
    backend = pin.backend(name)
    if isinstance(backend, CudaWheel):
        cuda.require_unchanged_kernels(pin, tree)
    job = Job(pin, tree, environment.ensure(pin, backend.environment, tree.path))
    kernels = _kernels(job, backend)
    with files.locked(tree.path / ".git" / "vllm-series-links.flock"):
        links.link(tree.path, [kernels, _extra_files(pin, backend)])
    groups = metadata.entry_points(tree.path, backend)
    site = metadata.site(job.python, metadata.version(pin, backend), groups)
    return Runtime(
        backend=name,
        tree=str(tree.path),
        env=str(job.env),
        site=str(site),
        kernels=str(kernels),
        variables=backend.env,
        serve_args=backend.serve_args,
        test_serve_args=backend.test_serve_args,
    )


def _kernels(job: Job, backend: Backend) -> Path:
    match backend:
        case PythonOnly():
            return cache.entry("kernels", "none", lambda folder: (folder / "vllm").mkdir())
        case CpuCMake():
            return cpu.with_cmake(job, backend)
        case CpuSources():
            return cpu.from_sources(job, backend)
        case CudaWheel():
            return cuda.from_wheel(job)
        case CudaCMake():
            return cuda.with_cmake(job, backend)


def _extra_files(pin: Pin, backend: Backend) -> Path:
    """The pin's own additions, and the version file that a git tree lacks."""
    contents = {"vllm/_version.py": metadata.version_module(pin.config.version)}
    for target, source in backend.extra_files.items():
        if not target.startswith("vllm/") or ".." in Path(target).parts:
            raise SeriesError(f"{pin.file}: the extra file {target} is not under vllm/")
        contents[target] = files.read_text(pin.folder / source)

    def make(folder: Path) -> None:
        for target, text in contents.items():
            files.write(folder / target, text)

    return cache.entry("extras", files.digest(repr(contents)), make)
