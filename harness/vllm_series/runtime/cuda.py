"""vLLM's CUDA kernels: the release wheel's own, or compiled from the tree."""

import os
import shutil
import zipfile
from pathlib import Path

from vllm_series.pins import download
from vllm_series.pins.pin import CudaCMake, Pin
from vllm_series.runtime import conda, gpu
from vllm_series.runtime.job import Job, toolchain
from vllm_series.system import cache, console, files, hints, process
from vllm_series.system.errors import SeriesError, UsageError
from vllm_series.system.git import Git

_GIB_PER_NVCC = 8
_FLASH_ATTN = "vllm/vllm_flash_attn"


def require_unchanged_kernels(pin: Pin, tree: Git) -> None:
    native = ("--", *pin.config.native_paths)
    touched = tree.names("diff", "--name-only", "refs/tags/base", *native)
    touched += tree.names("ls-files", "--others", "--exclude-standard", *native)
    if touched:
        raise SeriesError(
            f"the release wheel's kernels would not have the changes to {console.some(touched)}",
            f"Compile them with {hints.option('backend', 'cuda-source')}.",
        )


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
    nvcc = _own_nvcc(config)
    setup = (config.cuda, config.conda_packages, architectures, toolchain(*filter(None, [nvcc])))
    folder_key = files.digest(job.pin.base_key, job.env.name, repr((setup, cutlass, flash_attn)))
    build = cache.root() / "cuda-builds" / folder_key

    def make(out: Path) -> None:
        log = cache.log_of(out)
        if not build.exists():
            files.require_disk(build, 15, "Compiling the CUDA kernels")
        source = job.copy_sources(build / "source")
        toolkit, env = _toolkit(job.pin, config, nvcc)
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
        files.write(build / "no-flash-attn" / "README", "See vllm-series's runtime/cuda.py.\n")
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


def _own_nvcc(config: CudaCMake) -> str | None:
    """Return the nvcc on PATH, if it is the version that the pin is built with."""
    nvcc = shutil.which("nvcc")
    version = process.run([nvcc, "--version"], check=False).stdout if nvcc else b""
    return nvcc if f"release {config.cuda},".encode() in version else None


def _toolkit(
    pin: Pin, config: CudaCMake, nvcc: str | None
) -> tuple[dict[str, str | Path], dict[str, str]]:
    """Return CMake's settings and variables for `nvcc`, or else for conda-forge's toolkit."""
    if nvcc:
        return {"CMAKE_CUDA_COMPILER": nvcc}, {}
    console.say(f"{pin.name} is built with CUDA {config.cuda}, and no such nvcc is on PATH")
    prefix = conda.ensure(config.conda_packages, disk_gib=5)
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
