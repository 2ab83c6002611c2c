"""The one interface between the build and its backends."""

import json
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from vllm_series.pins.pin import Pin
from vllm_series.runtime import environment
from vllm_series.system import files, process
from vllm_series.system.git import Git


@dataclass(frozen=True)
class Torch:
    folder: Path
    cxx11_abi: int
    python_include: str

    @property
    def includes(self) -> list[Path]:
        return [self.folder / "include", self.folder / "include/torch/csrc/api/include"]


@dataclass(frozen=True)
class Job:
    """What a backend is given. It returns a cached folder whose vllm/ completes the tree's."""

    pin: Pin
    tree: Git
    env: Path

    @property
    def python(self) -> Path:
        return self.env / "bin" / "python"

    def key(self, *inputs: object) -> str:
        """A cache key from the native sources as they stand, the environment and `inputs`."""
        native = files.digest_files(self.tree.path, self.pin.config.native_paths)
        return files.digest(native, self.env.name, *map(repr, inputs))

    def copy_sources(self, target: Path) -> Path:
        """Builds write generated files beside the sources, so they work on a copy."""
        for path in files.files_under(self.tree.path, self.pin.config.native_paths):
            copy = target / path.relative_to(self.tree.path)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, copy)
        return target

    def run(self, command: process.Command, log: Path, cwd: Path, **env: str) -> None:
        process.run_logged(command, log, cwd=cwd, env=environment.activated(self.env) | env)

    @cached_property
    def torch(self) -> Torch:
        query = (
            "import json, sysconfig, torch; print(json.dumps([torch.__path__[0], "
            "int(torch.compiled_with_cxx11_abi()), sysconfig.get_path('include')]))"
        )
        answer = process.run([self.python, "-c", query], env=environment.activated(self.env))
        folder, abi, include = json.loads(answer.stdout.splitlines()[-1])
        return Torch(Path(folder), abi, include)
