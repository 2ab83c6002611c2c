"""vLLM's CUDA kernels: the release wheel's own, or compiled from the tree."""

import os
import re
import shutil
import zipfile
from pathlib import Path

from vllm_series.build import conda, gpu
from vllm_series.build.job import CompileError, Job, toolchain
from vllm_series.pins import download
from vllm_series.pins.pin import CudaCMake, CudaSetup, Pin
from vllm_series.system import cache, console, files, hints, process
from vllm_series.system.errors import SeriesError, UsageError
from vllm_series.system.git import Git, decode, encode

_GIB_PER_NVCC = 8
_FLASH_ATTN = "vllm/vllm_flash_attn"


def require_unchanged_kernels(pin: Pin, tree: Git, whose: str = "the release wheel") -> None:
    native = ("--", *pin.config.native_paths)
    touched = tree.names("diff", "--name-only", "refs/tags/base", *native)
    touched += tree.names("ls-files", "--others", "--exclude-standard", *native)
    if touched:
        raise SeriesError(
            f"{whose}'s kernels would not have the changes to {console.some(touched)}",
            f"Compile them with {hints.option('backend', 'cuda-source')}.",
        )


def _deleted_since_release(tree: Git, names: set[str]) -> set[str]:
    """Return the modules of a wheel that a later commit lacks, and that its build does not make."""
    modules = {name for name in names if name.endswith(".py")}
    query = ("check-ignore", "--no-index", "-z", "--stdin")
    built = tree.run(*query, stdin=encode("\0".join(modules)), check=False).stdout
    return modules - set(decode(built).split("\0"))


def from_wheel(job: Job) -> Path:
    """Take the files that the release wheel has and the release's source lacks."""
    pin = job.pin
    wheel = pin.config.wheel
    if wheel is None:
        raise UsageError(
            f"{pin.file} names no [wheel]", f"Use {hints.option('backend', 'cuda-source')}."
        )

    def make(out: Path) -> None:
        source = set(job.tree.names("ls-tree", "-r", "--name-only", "refs/tags/base"))
        with zipfile.ZipFile(download.fetch(pin, wheel)) as archive:
            if pin.config.git:
                source |= _deleted_since_release(job.tree, set(archive.namelist()) - source)
            for member in archive.infolist():
                name = member.filename
                if name.startswith("vllm/") and name not in source and not member.is_dir():
                    path = Path(archive.extract(member, out))
                    path.chmod(0o755 if member.external_attr >> 16 & 0o100 else 0o644)

    return cache.entry("kernels", files.digest("cuda-wheel", wheel.sha256, pin.base_key), make)


def with_cmake(job: Job, config: CudaCMake) -> Path:
    """Run upstream's CMake build.

    The build folder is kept, and is shared by every tree of this release. So a build that was cut
    short resumes, and after an edit only the files that depend on it are compiled.
    """
    architectures = _architectures()
    cutlass = _local_folder("VLLM_CUTLASS_SRC_DIR", "include/cutlass")
    flash_attn = _local_folder("VLLM_FLASH_ATTN_SRC_DIR", "CMakeLists.txt")
    nvcc = _own_nvcc(config.cuda)
    setup = (config.cuda, config.conda_packages, architectures, toolchain(*filter(None, [nvcc])))
    folder_key = files.digest(job.pin.base_key, job.env.name, repr((setup, cutlass, flash_attn)))
    build = cache.root() / "cuda-builds" / folder_key

    def make(out: Path) -> None:
        log = cache.log_of(out)
        if not build.exists():
            files.require_disk(build, 15, "Compiling the CUDA kernels")
        source = job.copy_sources(build / "source")
        toolkit, env = _toolkit(job.pin, config.cuda, config.conda_packages, nvcc)
        settings = {
            "CMAKE_BUILD_TYPE": "Release",
            "FETCHCONTENT_BASE_DIR": build / "deps",
            "VLLM_PYTHON_EXECUTABLE": job.python,
            "VLLM_PYTHON_PATH": job.torch.folder.parent,
            "VLLM_TARGET_DEVICE": "cuda",
            **toolkit,
        }
        if shutil.which("ccache"):
            settings |= {f"CMAKE_{name}_COMPILER_LAUNCHER": "ccache" for name in ("CXX", "CUDA")}
        if cutlass:
            env["VLLM_CUTLASS_SRC_DIR"] = str(cutlass)
            settings["CUTLASS_INCLUDE_DIR"] = cutlass / "include"
            settings["CUTLASS_TOOLS_UTIL_INCLUDE_DIR"] = cutlass / "tools/util/include"
        # With no folder given, CMake gets a placeholder and the library comes from the wheel.
        files.write(build / "no-flash-attn" / "README", "See vllm-series's build/cuda.py.\n")
        env["VLLM_FLASH_ATTN_SRC_DIR"] = str(flash_attn or build / "no-flash-attn")
        env["TORCH_CUDA_ARCH_LIST"] = architectures
        jobs = os.environ.get("MAX_JOBS") or process.parallel_jobs(_GIB_PER_NVCC)

        with console.progress(f"Configuring the CUDA build for {architectures}"):
            defines = [f"-D{name}={value}" for name, value in settings.items()]
            job.run(["cmake", "-G", "Ninja", source, *defines], log, build, **env)
        for target in [*config.targets, *(["vllm_flash_attn_c"] if flash_attn else [])]:
            with console.progress(f"Compiling {target}, {jobs} at a time (log: {log})"):
                job.run(["ninja", f"-j{jobs}", target], log, build, **env)
            install = ["cmake", "--install", ".", "--component", target, "--prefix", str(out)]
            job.run(install, log, build, **env)
        if not flash_attn:
            shutil.copytree(from_wheel(job) / _FLASH_ATTN, out / _FLASH_ATTN)

    def make_alone(out: Path) -> None:
        with files.locked(build.with_suffix(".lock")):
            make(out)

    local = [files.digest_files(folder) if folder else "" for folder in (cutlass, flash_attn)]
    return cache.entry("kernels", job.key("cuda-cmake", setup, config.targets, *local), make_alone)


def with_setup_py(job: Job, config: CudaSetup) -> Path:
    """Run upstream's `setup.py build_ext`, which knows what each release compiles and downloads.

    The build folder is kept, as in `with_cmake`. Upstream's *_SRC_DIR variables reach the build.
    """
    architectures = _architectures()
    local = sorted(item for item in os.environ.items() if item[0].endswith("_SRC_DIR"))
    nvcc = _whole_toolkit()
    setup = (config.conda_packages, architectures, toolchain(*filter(None, [nvcc])), local)
    build = cache.root() / "cuda-builds" / files.digest(job.pin.base_key, job.env.name, repr(setup))

    def make(out: Path) -> None:
        log = cache.log_of(out)
        version = job.torch.cuda
        if version is None:
            raise SeriesError(f"the torch in the {config.environment} environment has no CUDA")
        if not build.exists():
            files.require_disk(build, 30, "Compiling the CUDA kernels")
        packages = [name.replace("{cuda}", version) for name in config.conda_packages]
        settings, env = _toolkit(job.pin, version, packages, _own_nvcc(version))
        env |= {
            "CMAKE_ARGS": " ".join(
                [*(f"-D{k}={v}" for k, v in settings.items()), os.environ.get("CMAKE_ARGS", "")]
            ),
            "CMAKE_BUILD_TYPE": os.environ.get("CMAKE_BUILD_TYPE", "Release"),
            "MAX_JOBS": os.environ.get("MAX_JOBS") or str(process.parallel_jobs(_GIB_PER_NVCC)),
            "SETUPTOOLS_SCM_PRETEND_VERSION": job.pin.config.version,
            "TORCH_CUDA_ARCH_LIST": architectures,
            "VLLM_TARGET_DEVICE": "cuda",
            "VLLM_USE_PRECOMPILED": "",
        }
        names = job.tree.names("ls-files", "--cached", "--others", "--exclude-standard")
        with files.locked(build.with_suffix(".lock")):
            source = job.copy_sources(build / "source", names)
            folders = ("--build-lib", str(out), "--build-temp", str(build / "cmake"))
            with console.progress(f"Compiling for {architectures} with setup.py (log: {log})"):
                try:
                    job.run([job.python, "setup.py", "build_ext", *folders], log, source, **env)
                except CompileError as error:
                    raise _first_cause(error.output, log) from None

    sources = [files.digest_files(Path(folder)) for _, folder in local]
    return cache.entry("kernels", job.key("cuda-setup", setup, *sources), make)


def _first_cause(output: str, log: Path) -> CompileError:
    """setup.py ends with a traceback that says nothing; the cause is far above it."""
    found = re.search(r"^(fatal: |CMake Error|FAILED: |.*\berror\b ?:)", output, re.MULTILINE)
    lines = output[found.start() :].splitlines()[:12] if found else output.splitlines()[-12:]
    return CompileError(
        "upstream's build failed with this error:\n" + "\n".join(f"  {x[:300]}" for x in lines),
        f"The whole output is in {log}. The build downloads other projects from GitHub; the "
        "*_SRC_DIR variables in the tree's CMake files name local copies instead.",
        output,
    )


def _architectures() -> str:
    chosen = os.environ.get("TORCH_CUDA_ARCH_LIST", "").strip()
    chosen = chosen or " ".join(sorted({card.capability for card in gpu.visible()}))
    if not chosen:
        raise UsageError(
            "there is no GPU here to take the architecture from",
            "Name it, as in TORCH_CUDA_ARCH_LIST=8.0.",
        )
    return chosen


def _local_folder(variable: str, must_hold: str) -> Path | None:
    if not os.environ.get(variable):
        return None
    folder = Path(os.environ[variable]).resolve()
    if not (folder / must_hold).exists():
        raise UsageError(f"{variable} is {folder}, which has no {must_hold}")
    return folder


def _whole_toolkit() -> str | None:
    """Return the nvcc on PATH, unless it came without the libraries' headers."""
    nvcc = shutil.which("nvcc")
    top = Path(nvcc or "/").resolve().parent.parent
    headers = [*top.glob("include/cublas_v2.h"), *top.glob("targets/*/include/cublas_v2.h")]
    return nvcc if headers else None


def _own_nvcc(cuda: str) -> str | None:
    """Return the nvcc on PATH, if it is the version that the pin is built with."""
    nvcc = _whole_toolkit()
    version = process.run([nvcc, "--version"], check=False).stdout if nvcc else b""
    return nvcc if f"release {cuda},".encode() in version else None


def _toolkit(
    pin: Pin, cuda: str, conda_packages: list[str], nvcc: str | None
) -> tuple[dict[str, str | Path], dict[str, str]]:
    """Return CMake's settings and variables for `nvcc`, or else for conda-forge's toolkit."""
    if nvcc:
        return {"CMAKE_CUDA_COMPILER": nvcc}, {}
    console.say(f"{pin.name} is built with CUDA {cuda}, and no such nvcc is on PATH")
    prefix = conda.ensure(conda_packages, disk_gib=5)
    compiler = prefix / "bin" / "x86_64-conda-linux-gnu-g++"
    target = prefix / "targets" / "x86_64-linux"
    settings: dict[str, str | Path] = {
        "CMAKE_CUDA_COMPILER": prefix / "bin" / "nvcc",
        "CMAKE_CUDA_HOST_COMPILER": compiler,
        "CMAKE_CXX_COMPILER": compiler,
        "CMAKE_PREFIX_PATH": f"{prefix};{target}",
        "CUDA_TOOLKIT_ROOT_DIR": target,
        "CUDAToolkit_ROOT": target,
    }
    return settings, {"CUDA_HOME": str(prefix), "CUDA_PATH": str(target)}
