"""What a recipe is given in order to build a tree's kernels."""

import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from vllm_series.build import environment
from vllm_series.pins.pin import Pin
from vllm_series.system import files, process
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import Git

# The variables, or their beginnings, that change what a compiler or CMake makes.
_TOOLCHAIN = (
    *("CC", "CXX", "CFLAGS", "CPPFLAGS", "LDFLAGS"),
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"),
    *("LIBRARY_PATH", "CMAKE_", "CUDAFLAGS", "CUDACXX", "CUDAHOSTCXX", "NVCC_", "VLLM_CPU_AVX"),
)


class CompileError(SeriesError):
    """A step in the build of the kernels failed. `output` is what it printed."""

    def __init__(self, message: str, hint: str, output: str) -> None:
        super().__init__(message, hint)
        self.output = output


def toolchain(*compiler: str) -> str:
    """Return a key for the compiler command, its version, and the variables that steer it."""
    variables = sorted(item for item in os.environ.items() if item[0].startswith(_TOOLCHAIN))
    version = process.run([*compiler, "--version"], check=False).stdout if compiler else b""
    return files.digest(repr((compiler, variables)), version)


@dataclass(frozen=True)
class Torch:
    folder: Path
    cxx11_abi: int
    python_include: str
    # The version of CUDA that it was built with, if any.
    cuda: str | None = None

    @property
    def includes(self) -> list[Path]:
        return [self.folder / "include", self.folder / "include/torch/csrc/api/include"]


@dataclass(frozen=True)
class Job:
    """A recipe takes a job, and returns a cached folder whose vllm/ adds to the tree's."""

    pin: Pin
    tree: Git
    env: Path

    @property
    def python(self) -> Path:
        return self.env / "bin" / "python"

    def key(self, *inputs: object) -> str:
        """Return a key for the native sources as they stand, the environment and `inputs`."""
        native = files.digest_files(self.tree.path, self.pin.config.native_paths)
        return files.digest(native, self.env.name, *map(repr, inputs))

    def copy_sources(self, target: Path, names: Sequence[str] | None = None) -> Path:
        """Copy the native sources, or `names`, since a build writes files beside them.

        A file that an earlier call copied is rewritten only if it differs, so that a kept build
        folder compiles only what has changed.
        """
        listing = target / ".copied"
        stale = set(listing.read_text().split("\0")) - {""} if listing.exists() else set()
        paths = files.files_under(self.tree.path, names or self.pin.config.native_paths)
        wanted = {str(path.relative_to(self.tree.path)): path for path in paths}
        for name in stale - wanted.keys():
            (target / name).unlink(missing_ok=True)
        files.write(listing, "\0".join(wanted))
        for name, path in wanted.items():
            copy = target / name
            if not copy.is_file() or copy.read_bytes() != path.read_bytes():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, copy)
        return target

    def run(self, command: process.Command, log: Path, cwd: Path, **env: str) -> None:
        try:
            process.run_logged(command, log, cwd=cwd, env=environment.activated(self.env) | env)
        except process.CommandError as error:
            raise CompileError(str(error), error.hint, error.output) from None

    @cached_property
    def torch(self) -> Torch:
        query = (
            "import json, sysconfig, torch; print(json.dumps([torch.__path__[0], "
            "int(torch.compiled_with_cxx11_abi()), sysconfig.get_path('include'), "
            "torch.version.cuda]))"
        )
        answer = process.run([self.python, "-c", query], env=environment.activated(self.env))
        folder, *rest = json.loads(answer.stdout.splitlines()[-1])
        return Torch(Path(folder), *rest)
