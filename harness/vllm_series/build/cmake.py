"""What upstream's CMake files say about its CPU kernels."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from vllm_series.pins.pin import CpuSources
from vllm_series.system import files
from vllm_series.system.errors import SeriesError

FILE = "cmake/cpu_extension.cmake"
# A release with one library for each instruction set has the first. Others have only the second.
_LISTS = ("VLLM_EXT_SRC_AVX2", "VLLM_EXT_SRC")


@dataclass(frozen=True)
class Recipe:
    sources: list[str]
    flags: list[str]
    generators: list[str]


def sources_in(text: str) -> list[str]:
    """Return the sources of an x86 build with AVX2."""
    code = re.sub(r"#.*", "", text)
    for name in _LISTS:
        if found := re.search(rf"set\s*\(\s*{name}\s([^)]*)\)", code):
            return re.findall(r"[\w./-]+\.(?:cpp|cc|c)\b", found[1])
    return []


def recipe(config: CpuSources, tree: Path) -> Recipe:
    """Return what to compile: as the pin lists it, or else as the tree's own build would."""
    if config.sources:
        return Recipe([*config.sources, *config.more_sources], config.flags, config.generators)
    text = files.read_text(tree / FILE) if (tree / FILE).is_file() else ""
    if not (listed := sources_in(text)):
        raise SeriesError(
            f"cannot tell which sources the CPU kernels have: {FILE} sets no {_LISTS[-1]}",
            "List them as `sources` under [backends.cpu] in the pin, or check on a build of your "
            "own with the backend `installed`.",
        )
    kept = [name for name in listed if not any(fnmatchcase(name, p) for p in config.leave_out)]
    standard = re.search(r"CMAKE_CXX_STANDARD (\d+)", text)
    generators = re.findall(r"COMMAND \$\{Python_EXECUTABLE\} \$\{\w+\}/(\S+\.py)", text)
    return Recipe(
        list(dict.fromkeys([*kept, *config.more_sources])),
        [*([f"-std=gnu++{standard[1]}"] if standard else []), *config.flags],
        [*generators, *config.generators],
    )
