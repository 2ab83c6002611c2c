"""Whether a commit can use the CUDA kernels of the release that it comes after."""

from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from vllm_series.pins import target
from vllm_series.pins.target import NewBase
from vllm_series.series.checkout import base
from vllm_series.system import console
from vllm_series.system.errors import SeriesError


def _native_sources(to: NewBase, folder: Path) -> str:
    pin = to.as_pin(folder)
    return base.repository(pin)("ls-tree", "-r", base.TAG, "--", *pin.config.native_paths)


def with_wheel(to: NewBase, folder: Path) -> NewBase:
    """Give a commit its release's wheel, if its native sources are that release's."""
    if not to.clone:
        return to
    ours = _native_sources(to, folder)  # This also takes the commit from the user's own clone.
    version = Version(to.version).public
    try:
        release = target.release(version)
    except SeriesError:
        console.say(f"No release {version} is on the package index, so CUDA kernels are compiled")
        return to
    if release.wheel and _native_sources(release, folder) == ours:
        console.say(f"Its native sources are those of {version}, so it gets that wheel's kernels")
        return replace(to, wheel=release.wheel)
    console.say(f"Its native sources are not those of {version}, so CUDA kernels are compiled")
    return to
