"""vLLM's C++ kernels for the CPU, with AVX2."""

import os
import shutil
from pathlib import Path

from vllm_series.build import cmake, conda, environment
from vllm_series.build.job import CompileError, Job, toolchain
from vllm_series.pins.pin import CpuCMake, CpuSources
from vllm_series.system import cache, console, files, process
from vllm_series.system.errors import SeriesError, UsageError

_GIB_PER_COMPILER = 3
_OLDEST_STANDARD = "-std=gnu++17"

# PyPI's torch is a CUDA build, and its own TorchConfig.cmake insists on a CUDA toolkit.
_TORCH_CONFIG = """
add_library(torch INTERFACE IMPORTED)
set_target_properties(torch PROPERTIES
  INTERFACE_INCLUDE_DIRECTORIES "{includes}"
  INTERFACE_LINK_LIBRARIES "{lib}/libtorch_cpu.so;{lib}/libc10.so"
  INTERFACE_COMPILE_DEFINITIONS "_GLIBCXX_USE_CXX11_ABI={abi}")
set(TORCH_LIBRARIES torch)
"""


def _compiler() -> list[str]:
    """Return the C++ compiler's command, which can be several words, as in `ccache g++`."""
    if "avx2" not in Path("/proc/cpuinfo").read_text():
        raise UsageError("vLLM's CPU kernels need a processor with AVX2")
    program, *rest = _words("CXX") or ["c++"]
    return [process.require(program, "Install a C++ compiler, such as g++."), *rest]


def _words(*variables: str) -> list[str]:
    return [word for name in variables for word in os.environ.get(name, "").split()]


def with_cmake(job: Job, config: CpuCMake) -> Path:
    """Run upstream's own CMake build. AVX-512 is off, as that path clones oneDNN."""
    compiler = _compiler()

    def make(out: Path) -> None:
        log = cache.log_of(out)
        prefix = conda.ensure(config.conda_packages)
        with console.progress("Compiling the CPU kernels"), files.scratch(out / "build") as build:
            (build / "TorchConfig.cmake").write_text(
                _TORCH_CONFIG.format(
                    includes=";".join(map(str, job.torch.includes)),
                    lib=job.torch.folder / "lib",
                    abi=job.torch.cxx11_abi,
                )
            )
            # Only libnuma is taken from the prefix: its libgomp must not replace torch's.
            libs = out / "vllm" / ".libs"
            libs.mkdir(parents=True)
            shutil.copy(prefix / "lib" / "libnuma.so.1", libs)
            (build / "libnuma.so").symlink_to(libs / "libnuma.so.1")
            settings = {
                "CMAKE_BUILD_TYPE": "Release",
                "CMAKE_CXX_COMPILER": ";".join(compiler),
                "CMAKE_INSTALL_PREFIX": out,
                "CMAKE_INSTALL_RPATH": "$ORIGIN/.libs",
                "Torch_ROOT": build,
                "VLLM_PYTHON_EXECUTABLE": job.python,
                "VLLM_TARGET_DEVICE": "cpu",
            }
            env = {
                "CPATH": str(prefix / "include"),
                "LIBRARY_PATH": str(build),
                "VLLM_CPU_DISABLE_AVX512": "true",
            }
            source = job.copy_sources(build / "source")
            defines = [f"-D{name}={value}" for name, value in settings.items()]
            job.run(["cmake", "-G", "Ninja", source, *defines], log, build, **env)
            job.run(
                ["ninja", f"-j{process.parallel_jobs(_GIB_PER_COMPILER)}", "install"],
                log,
                build,
                **env,
            )

    key = job.key("cpu-cmake", config.conda_packages, toolchain(*compiler))
    return cache.entry("kernels", key, make)


def require_buildable(config: CpuSources, tree: Path) -> None:
    _compiler()
    if absent := [n for n in cmake.recipe(config, tree).sources if not (tree / n).is_file()]:
        raise SeriesError(
            f"the CPU kernels need {console.some(absent)}, which the tree does not have",
            "Correct `sources`, `more_sources` or `leave_out` under [backends.cpu] in the pin.",
        )


def _require_loadable(job: Job, library: Path) -> None:
    """The linker lets a library lack a symbol. vLLM would then start without its kernels."""
    load = "import ctypes, os, sys, torch; ctypes.CDLL(sys.argv[1], os.RTLD_NOW)"
    done = process.run(
        [job.python, "-c", load, library], env=environment.activated(job.env), check=False
    )
    if done.returncode:
        said = done.stderr.decode(errors="replace")
        raise CompileError(
            f"the CPU kernels compile, but cannot be loaded:\n{process.tail(said, 1)}",
            "A source file may be missing. Add it to `more_sources` under [backends.cpu] in "
            f"{job.pin.file}.",
            said,
        )


def from_sources(job: Job, config: CpuSources) -> Path:
    """Compile the sources straight into one library."""
    compiler = _compiler()
    recipe = cmake.recipe(config, job.tree.path)
    # Of two standards the compiler takes the last, and a release's own must beat our default.
    flags = [_OLDEST_STANDARD, *recipe.flags, *_words("CPPFLAGS", "CXXFLAGS")]

    def make(out: Path) -> None:
        log = cache.log_of(out)
        with console.progress("Compiling the CPU kernels"), files.scratch(out / "build") as build:
            job.copy_sources(build)
            for edit in config.edits:
                text = (build / edit.file).read_text() if (build / edit.file).exists() else ""
                if edit.optional and edit.old not in text:
                    continue
                if text.count(edit.old) != 1:
                    raise SeriesError(f"an edit in {job.pin.file} does not fit {edit.file}")
                (build / edit.file).write_text(text.replace(edit.old, edit.new))
            for script in recipe.generators:
                job.run([job.python, script], log, build)
            includes = [f"-I{path}" for path in (*job.torch.includes, job.torch.python_include)]
            abi = f"-D_GLIBCXX_USE_CXX11_ABI={job.torch.cxx11_abi}"

            def compile_one(source: str) -> str:
                command = [*compiler, *flags, *includes, abi, "-c", source]
                job.run([*command, "-o", f"{source}.o"], log, build)
                return f"{source}.o"

            jobs = process.parallel_jobs(_GIB_PER_COMPILER)
            objects = process.in_parallel(compile_one, recipe.sources, jobs)
            library = out / config.library
            library.parent.mkdir(parents=True)
            link = [
                *compiler,
                "-shared",
                "-fopenmp",
                *_words("LDFLAGS"),
                *objects,
                "-o",
                str(library),
            ]
            job.run([*link, f"-L{job.torch.folder / 'lib'}", "-ltorch_cpu", "-lc10"], log, build)
            _require_loadable(job, library)

    inputs = (config.library, recipe, config.edits)
    return cache.entry("kernels", job.key("cpu-sources", *inputs, toolchain(*compiler)), make)
