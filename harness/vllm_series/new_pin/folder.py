"""Which files a new pin gets, and from where."""

import re
import shutil
from collections.abc import Collection
from pathlib import Path

from vllm_series.new_pin import following, settings
from vllm_series.new_pin.release import Release
from vllm_series.pins import whole
from vllm_series.pins.pin import FILE_NAME, Pin
from vllm_series.pins.project import shipped_pin
from vllm_series.pins.target import NewBase
from vllm_series.system import files
from vllm_series.system.errors import SeriesError, UsageError


def require_free(folder: Path) -> None:
    if not re.fullmatch(r"[0-9A-Za-z][\w.+-]*", folder.name):
        raise UsageError(f"{folder.name!r} cannot name a pin", "Use letters, digits and . + - _")
    if folder.exists():
        raise SeriesError(f"{folder} exists already", "It was left as it is.")


def settings_key(pin: Pin) -> str:
    """Return a key for all that `derive` reads."""
    own = files.digest_files(pin.folder, [FILE_NAME, *whole.other_files(pin)])
    return own + settings_key(pin.leader) if pin.leader else own


def _copy_files(source: Pin, folder: Path, skip: Collection[str]) -> None:
    for name, path in whole.other_files(source).items():
        if name not in skip:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, folder / name)


def from_shipped(ours: Pin, old: Pin | None, to: NewBase, folder: Path, cases: list[str]) -> None:
    """Give the new pin our backends for its release, with our lock files where they hold."""
    same_source = ours.base_key == to.as_pin(folder).base_key
    document = settings.from_shipped(ours, old, cases)
    if same_source:
        to = NewBase(to.version, to.source, ours.config.wheel)
    files.write(folder / FILE_NAME, settings.retarget(document, to))
    made = Pin.load(folder).config
    stale = [
        f"{name}.lock"
        for name, spec in ours.config.environments.items()
        if spec != made.environments[name] or (spec.files and not same_source)
    ]
    _copy_files(ours, folder, [*stale, *(ours.config.rfcs.keys() - made.rfcs.keys())])


def derive(old: Pin, to: NewBase, folder: Path) -> Pin:
    """Write `old`'s settings for another source, without its patches or the locks that change."""
    public = to.version.partition("+")[0]
    ours = shipped_pin(public) if public != old.config.version.partition("+")[0] else None
    if ours:
        before = shipped_pin(old.config.version)
        skip = [
            *(whole.other_files(before) if before else ()),
            *(p.name for p in old.folder.glob("*.lock")),
        ]
        _copy_files(old, folder, skip)
        from_shipped(ours, old, to, folder, [])
        return Pin.load(folder)
    document = whole.document(old)
    following.follow(document, Release.of(old), Release.of(to.as_pin(folder)), to)
    files.write(folder / FILE_NAME, settings.retarget(document, to))
    made = Pin.load(folder)
    stale = [
        f"{name}.lock"
        for name, spec in old.config.environments.items()
        if spec.files or spec.packages != made.config.environments.get(name, spec).packages
    ]
    _copy_files(old, folder, stale)
    return made
