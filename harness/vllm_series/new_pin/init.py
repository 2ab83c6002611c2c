"""The `init` command."""

from pathlib import Path

from vllm_series.new_pin import kernels, settings
from vllm_series.new_pin.folder import from_shipped, require_free
from vllm_series.new_pin.release import Release
from vllm_series.pins import target
from vllm_series.pins.defaults import NewPin
from vllm_series.pins.pin import FILE_NAME, Pin
from vllm_series.pins.project import Project, shipped_defaults, shipped_pin
from vllm_series.pins.target import NewBase
from vllm_series.series import followers
from vllm_series.system import files, hints
from vllm_series.system.errors import SeriesError, UsageError

# The version of a clone that has no tag to take one from.
_UNKNOWN_VERSION = "0.0.0"


def copy(project: Project) -> Path:
    """Copy a shipped pin, with its series, into the project for editing."""
    folder = project.root / "patches" / project.pin.name
    require_free(folder)
    followers.copy_whole(project.pin, folder)
    return folder


def empty(
    project: Project, version: str, patches: Path | None = None, name: str | None = None
) -> Path:
    """Make a pin with no patches for a release, an sdist or a clone. No lock file is resolved."""
    if name and Path(name).name != name:
        raise UsageError(f"{hints.option('name', name)} is a path, not a name")
    known = shipped_pin(version)
    to = NewBase.of(known, None) if known else target.find(version, _UNKNOWN_VERSION)
    folder = (patches or project.root / "patches") / (name or to.version)
    require_free(folder)
    for_source(to, folder, project.defaults.new_pin)
    return folder


def for_source(to: NewBase, folder: Path, defaults: NewPin | None = None) -> None:
    defaults = defaults or shipped_defaults().new_pin
    to = kernels.with_wheel(to, folder.parent)
    release = Release.of(to.as_pin(folder.parent))
    if release.read("vllm/__init__.py") is None:
        raise SeriesError(f"{to.version} is not vLLM: it has no vllm/__init__.py")
    with files.staged(folder) as stage:
        if ours := shipped_pin(to.version.partition("+")[0]):
            from_shipped(ours, None, to, stage, defaults.live_cases)
        else:
            files.write(
                stage / FILE_NAME, settings.retarget(settings.new(defaults, release, to), to)
            )
        Pin.load(stage)
