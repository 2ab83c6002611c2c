"""Choosing a backend, and building a tree with it.

A backend's recipe is a function from a `Job` to a cached folder whose vllm/ completes the tree's.
"""

from pathlib import Path

from vllm_series.build import cpu, cuda, environment, gpu, installed, links, metadata
from vllm_series.build.job import Job
from vllm_series.build.runtime import (
    BackendChoice,
    Borrowed,
    InstalledPython,
    Preload,
    Runtime,
    Testing,
)
from vllm_series.pins import cpu_ranges
from vllm_series.pins.pin import (
    Backend,
    CpuCMake,
    CpuSources,
    Cuda,
    CudaCMake,
    CudaSetup,
    CudaWheel,
    Pin,
    PythonOnly,
)
from vllm_series.pins.project import Project, shipped_defaults
from vllm_series.series.checkout import apply, scratch
from vllm_series.system import cache, console, files, hints
from vllm_series.system.errors import SeriesError, UsageError
from vllm_series.system.git import Git


def first_named(pin: Pin, *, on_gpu: bool) -> str | None:
    """Return the backend called `cuda` or `cpu`, or else the pin's first for that device."""
    names = [n for n, b in pin.config.backends.items() if isinstance(b, Cuda) == on_gpu]
    usual = "cuda" if on_gpu else "cpu"
    return usual if usual in names else next(iter(names), None)


def default_backend(pin: Pin) -> str:
    """Return the pin's CUDA backend if it can run on this machine's GPU, else its CPU backend."""
    for_gpu = first_named(pin, on_gpu=True)
    for_cpu = first_named(pin, on_gpu=False)
    if for_gpu is None:
        return for_cpu or "cpu"
    backend = pin.backend(for_gpu)
    assert isinstance(backend, Cuda)
    if not (problem := gpu.why_unusable(backend)):
        return for_gpu
    if for_cpu is None:
        gib = pin.environment(backend.environment).disk_gib
        ways = [
            f"try the next release: {hints.command('rebase', to='latest', dry_run=True)}",
            f"pack the series for a server: {hints.command('overlay')}",
            f"run unit tests, in {gib:g} GiB of disk: {hints.command('prove', backend=for_gpu)}",
            "check everything, with a CPU build of your own: "
            + hints.command("check", backend="installed", python="PATH"),
        ]
        raise UsageError(
            f"pin {pin.name} has only a CUDA backend, and {problem}. A CPU backend is derived for "
            f"vLLM {cpu_ranges.oldest()} and later",
            f"Without a GPU you can still:{console.bullets(ways)}",
        )
    if gpu.find():
        console.warn(f"using the CPU, because {problem}")
    return for_cpu


def is_for_gpu(pin: Pin, backend: BackendChoice) -> bool:
    """Say where a backend would run, without building it."""
    if isinstance(backend, InstalledPython):
        installed.require_version(pin, backend.path)
        return installed.device(backend.path) != "cpu"
    return isinstance(pin.backend(backend or default_backend(pin)), Cuda)


def build(pin: Pin, tree: Git, backend_name: BackendChoice) -> Runtime:
    """Make whatever `tree` lacks in order to run. A change to Python files needs nothing made."""
    scratch.date_by_content(tree)
    if isinstance(backend_name, InstalledPython):
        return _on_installed(pin, tree, backend_name.path)
    name = backend_name or default_backend(pin)
    backend = pin.backend(name)
    if isinstance(backend, CudaWheel):
        cuda.require_unchanged_kernels(pin, tree)
    if isinstance(backend, CpuSources):
        cpu.require_buildable(backend, tree.path)  # Before the environment, which takes minutes.
    job = Job(pin, tree, environment.ensure(pin, backend.environment, tree.path))
    kernels = _kernels(job, backend)
    extras = _extra_files(pin, backend)
    with files.locked(tree.path / ".git" / "vllm-series-links.flock"):
        links.link(tree.path, [kernels, extras])
    groups = metadata.entry_points(tree.path, backend)
    site = metadata.site(job.python, metadata.version(pin, backend), groups)
    spec = pin.environment(backend.environment)
    cards = gpu.visible() if isinstance(backend, Cuda) else []
    return Runtime(
        backend=name,
        tree=str(tree.path),
        env=str(job.env),
        site=str(site),
        kernels=str(kernels),
        variables=gpu.variables(cards) | backend.env,
        serve_args=backend.serve_args,
        test_serve_args=backend.test_serve_args,
        device="cuda" if isinstance(backend, Cuda) else "cpu",
        extras=str(extras),
        testing=_testing(pin, backend, on_gpu=isinstance(backend, Cuda)),
        preload=Preload(
            spec.preload,
            {k: v.replace("{env}", str(job.env)) for k, v in spec.preload_env.items()},
            spec.preload_vllm,
        ),
    )


def _on_installed(pin: Pin, tree: Git, python: str) -> Runtime:
    """Take the test settings from the pin's own backend for that kind of device."""
    found = installed.require_version(pin, python)
    cuda.require_unchanged_kernels(pin, tree, "the installed vLLM")
    device = installed.device(python)
    defaults = shipped_defaults()
    if like := first_named(pin, on_gpu=device != "cpu"):
        backend = pin.backend(like)
    elif device == "cpu":
        args = defaults.cpu_test_serve_args
        backend = PythonOnly(environment="", env=defaults.cpu_env, test_serve_args=args)
    else:
        backend = PythonOnly(environment="", test_serve_args=defaults.new_pin.test_serve_args)
    kernels = installed.kernels(pin, tree, found)
    with files.locked(tree.path / ".git" / "vllm-series-links.flock"):
        links.link(tree.path, [kernels])
    cards = gpu.visible() if device == "cuda" else []
    return Runtime(
        backend=installed.NAME,
        tree=str(tree.path),
        env=found.prefix,
        site=str(metadata.site(Path(python), "", metadata.entry_points(tree.path, backend))),
        kernels=str(kernels),
        variables=gpu.variables(cards) | backend.env | installed.variables(found),
        serve_args=backend.serve_args,
        test_serve_args=backend.test_serve_args,
        device=device,
        testing=_testing(pin, backend, on_gpu=device != "cpu"),
        borrowed=Borrowed(
            InstalledPython(python),
            found.folders,
            tools=str(installed.tools(pin, found, backend.environment)),
        ),
    )


def _testing(pin: Pin, backend: Backend, *, on_gpu: bool) -> Testing:
    # A CPU build may have a torch that can use a card. Its tests must not depend on the host's.
    # vLLM would take an empty value to mean that Ray is about to give it a card.
    variables = backend.test_env if on_gpu else {"CUDA_VISIBLE_DEVICES": "-1", **backend.test_env}
    # A variable of the user's must not turn the default engine into another.
    unset = {name for engine in pin.config.live.all_engines.values() for name in engine.env}
    return Testing(variables, sorted(unset), _hiding(backend.test_without), backend.lacks)


def _hiding(modules: list[str]) -> list[str]:
    """Return the folders to put on PYTHONPATH so that `modules` cannot be imported."""

    def make(folder: Path) -> None:
        for name in modules:
            message = f"the pin hides {name} from tests; see test_without in upstream.toml"
            files.write(folder / f"{name}.py", f"raise ModuleNotFoundError({message!r})\n")

    return [str(cache.entry("hidden", files.digest(*modules), make))] if modules else []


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
        case CudaSetup():
            return cuda.with_setup_py(job, backend)


def _extra_files(pin: Pin, backend: Backend) -> Path:
    """Return a folder with the pin's own additions, and the version file that a git tree lacks."""
    contents = {"vllm/_version.py": metadata.version_module(pin.config.version)}
    for target, source in backend.extra_files.items():
        if not target.startswith("vllm/") or ".." in Path(target).parts:
            raise SeriesError(f"{pin.file}: the extra file {target} is not under vllm/")
        contents[target] = files.read_text(pin.path(source))

    def make(folder: Path) -> None:
        for target, text in contents.items():
            files.write(folder / target, text)

    return cache.entry("extras", files.digest(repr(contents)), make)


def build_checkout(project: Project, backend: BackendChoice, *, unpatched: bool = False) -> Runtime:
    """Make the checkout, or the unpatched release, ready to run."""
    checkout = apply.ensure(project)
    return build(project.pin, apply.unpatched(checkout) if unpatched else checkout.git, backend)
