"""The `init` command."""

import shutil
from pathlib import Path

from vllm_series.new_pin import settings
from vllm_series.new_pin.folder import from_shipped, require_free
from vllm_series.new_pin.release import Release
from vllm_series.pins import target
from vllm_series.pins.pin import FILE_NAME, Pin
from vllm_series.pins.project import Project, shipped_pin
from vllm_series.pins.target import NewBase
from vllm_series.system import files
from vllm_series.system.errors import SeriesError

# The version of a clone that has no tag to take one from.
_UNKNOWN_VERSION = "0.0.0"


def copy(project: Project) -> Path:
    """Copy a shipped pin, with its series, into the project for editing."""
    folder = project.root / "patches" / project.pin.name
    require_free(folder)
    with files.staged(folder) as stage:
        skip = shutil.ignore_patterns("__pycache__")
        shutil.copytree(project.pin.folder, stage, dirs_exist_ok=True, ignore=skip)
    return folder


def empty(project: Project, version: str, patches: Path | None = None) -> Path:
    """Make a pin with no patches for a release, an sdist or a clone. No lock file is resolved."""
    known = shipped_pin(version)
    to = NewBase.of(known, None) if known else target.find(version, _UNKNOWN_VERSION)
    folder = (patches or project.root / "patches") / to.version
    require_free(folder)
    defaults = project.defaults.new_pin
    release = Release.of(to.as_pin(folder.parent))
    if release.read("vllm/__init__.py") is None:
        raise SeriesError(f"{version} is not vLLM: it has no vllm/__init__.py")
    with files.staged(folder) as stage:
        if ours := shipped_pin(to.version.partition("+")[0]):
            from_shipped(ours, None, to, stage, defaults.live_cases)
        else:
            files.write(
                stage / FILE_NAME, settings.retarget(settings.new(defaults, release, to), to)
            )
        Pin.load(stage)
    return folder
