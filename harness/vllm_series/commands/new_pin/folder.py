"""Which files a new pin gets, and from where."""

import re
import shutil
from collections.abc import Collection
from pathlib import Path

import tomlkit

from vllm_series.commands.new_pin import settings
from vllm_series.commands.new_pin.release import Release
from vllm_series.patchfiles import series
from vllm_series.pins import target
from vllm_series.pins.pin import FILE_NAME, Pin
from vllm_series.pins.project import Project, shipped_pin
from vllm_series.pins.target import Target
from vllm_series.system import files
from vllm_series.system.errors import SeriesError, UsageError

# The version of a clone that has no tag to take one from.
_UNKNOWN_VERSION = "0.0.0"


def require_free(folder: Path) -> None:
    if not re.fullmatch(r"[0-9A-Za-z][\w.+-]*", folder.name):
        raise UsageError(f"{folder.name!r} cannot name a pin", "Use letters, digits and . + - _")
    if folder.exists():
        raise SeriesError(f"{folder} exists already", "It was left as it is.")


def _other_files(pin: Pin) -> list[str]:
    """List a pin's files apart from its patches and its upstream.toml."""
    names = (str(path.relative_to(pin.folder)) for path in files.files_under(pin.folder))
    return [n for n in names if n != FILE_NAME and n[0] != "." and not n.endswith(series.SUFFIXES)]


def settings_key(pin: Pin) -> str:
    """Return a key for all that `derive` reads."""
    return files.digest_files(pin.folder, [FILE_NAME, *_other_files(pin)])


def _copy_files(source: Pin, folder: Path, skip: Collection[str]) -> None:
    for name in _other_files(source):
        if name not in skip:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source.folder / name, folder / name)


def _from_shipped(ours: Pin, old: Pin | None, to: Target, folder: Path, cases: list[str]) -> None:
    """Give the new pin our backends for its release, with our lock files where they hold."""
    same_source = ours.base_key == to.as_pin(folder).base_key
    document = settings.from_shipped(ours, old, cases)
    if same_source:
        to = Target(to.version, to.source, ours.config.wheel)
    files.write(folder / FILE_NAME, settings.retarget(document, to))
    made = Pin.load(folder).config.environments
    stale = [
        f"{name}.lock"
        for name, spec in ours.config.environments.items()
        if spec != made[name] or (spec.files and not same_source)
    ]
    _copy_files(ours, folder, stale)


def derive(old: Pin, to: Target, folder: Path) -> Pin:
    """Write `old`'s settings for another source, without its patches or the locks that change."""
    public = to.version.partition("+")[0]
    ours = shipped_pin(public) if public != old.config.version.partition("+")[0] else None
    if ours:
        before = shipped_pin(old.config.version)
        skip = [
            *(_other_files(before) if before else ()),
            *(p.name for p in old.folder.glob("*.lock")),
        ]
        _copy_files(old, folder, skip)
        _from_shipped(ours, old, to, folder, [])
        return Pin.load(folder)
    document = tomlkit.parse(files.read_text(old.file))
    settings.follow(document, Release.of(old), Release.of(to.as_pin(folder)))
    files.write(folder / FILE_NAME, settings.retarget(document, to))
    made = Pin.load(folder)
    stale = [
        f"{name}.lock"
        for name, spec in old.config.environments.items()
        if spec.files or spec.packages != made.config.environments[name].packages
    ]
    _copy_files(old, folder, stale)
    return made


def copy(project: Project) -> Path:
    folder = project.root / "patches" / project.pin.name
    require_free(folder)
    with files.staged(folder) as stage:
        skip = shutil.ignore_patterns("__pycache__")
        shutil.copytree(project.pin.folder, stage, dirs_exist_ok=True, ignore=skip)
    return folder


def empty(project: Project, version: str, patches: Path | None = None) -> Path:
    """Make a pin with no patches for a release, an sdist or a clone. No lock file is resolved."""
    known = shipped_pin(version)
    to = Target.of(known, None) if known else target.find(version, _UNKNOWN_VERSION)
    folder = (patches or project.root / "patches") / to.version
    require_free(folder)
    defaults, release = project.defaults.new_pin, Release.of(to.as_pin(folder.parent))
    if release.read("vllm/__init__.py") is None:
        raise SeriesError(f"{version} is not vLLM: it has no vllm/__init__.py")
    with files.staged(folder) as stage:
        if ours := shipped_pin(to.version.partition("+")[0]):
            _from_shipped(ours, None, to, stage, defaults.live_cases)
        else:
            files.write(
                stage / FILE_NAME, settings.retarget(settings.new(defaults, release, to), to)
            )
        Pin.load(stage)
    return folder
