"""Where a run finds its series and keeps its work."""

import os
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace
from packaging.version import InvalidVersion, Version

from vllm_series.pins import defaults
from vllm_series.pins.pin import FILE_NAME, Pin
from vllm_series.pins.shipped import INSTALLED, PACKAGE, SHIPPED
from vllm_series.system import files, hints
from vllm_series.system.errors import UsageError

LATEST = "latest"


def default_root() -> Path:
    return Path.cwd() if INSTALLED else SHIPPED


def shipped_defaults() -> defaults.Defaults:
    return defaults.load(SHIPPED / "patches")


def _default_pin(folder: Path, own: Collection[str]) -> str:
    """Choose among `own`, the pins in `folder`, or among the shipped ones if it has none."""
    if len(own) == 1:
        return next(iter(own))
    if (folder / defaults.FILE_NAME).exists():
        return defaults.load(folder).pin
    is_clone = (folder.parent / "harness" / PACKAGE.name).is_dir()
    if own and not is_clone:
        raise UsageError(
            f"{folder} holds several pins: {', '.join(own)}",
            f"Say which one with {hints.option('pin')}.",
        )
    return shipped_defaults().pin


def _newest(pins: Mapping[str, Path]) -> str:
    """Return the pin of the newest release. A pin of a commit counts only if there is no other."""

    def rank(name: str) -> tuple[bool, Version, bool]:
        config = Pin.load(pins[name]).config
        try:
            return config.git is None, Version(config.version), name == config.version
        except InvalidVersion:
            return False, Version("0"), False

    return max(pins, key=rank)


def pins_in(folder: Path) -> dict[str, Path]:
    found = sorted(folder.glob(f"*/{FILE_NAME}"))
    return {path.parent.name: path.parent for path in found if path.parent.name[0] != "."}


def shipped_pin(version: str) -> Pin | None:
    """Return the pin that comes with the harness for this release, if there is one."""
    # In a clone, the user's own pins lie beside ours.
    is_ours = version in shipped_defaults().shipped
    folder = pins_in(SHIPPED / "patches").get(version)
    return Pin.load(folder) if folder and is_ours else None


def _migrated(pin: Pin) -> Pin:
    """Fill in the keys that format 1 lacks from the shipped pin of the same release."""
    ours = shipped_pin(pin.config.version) if pin.config.format == 1 else None
    if ours is None or ours.base_key != pin.base_key:
        return pin
    unit = pin.config.unit
    unit = replace(unit, unavailable=ours.config.unit.unavailable | unit.unavailable)
    scripts = {name: str(ours.path(path)) for name, path in ours.config.bench.scripts.items()}
    bench = replace(ours.config.bench, limits=[], scripts=scripts)
    return Pin(pin.folder, replace(pin.config, unit=unit, bench=bench), pin.leader)


@dataclass(frozen=True)
class Project:
    """One pin, in the folder that holds work/ and dist/."""

    root: Path
    pin: Pin

    @classmethod
    def open(
        cls,
        root: str | os.PathLike[str] = ".",
        pin: str | None = None,
        *,
        patches: str | os.PathLike[str] | None = None,
    ) -> "Project":
        """Open a pin. The arguments are the command line's --root, --pin and --patches."""
        if not Path(root).is_dir():
            raise UsageError(f"{root} is not a folder")
        return cls.find(Path(root), pin, Path(patches) if patches else None)

    @classmethod
    def find(cls, root: Path, name: str | None, patches: Path | None = None) -> "Project":
        """Look for the pin in `patches` if that is given; else in the root, then among ours."""
        if patches is None:
            own = pins_in(root / "patches")
            pins = pins_in(SHIPPED / "patches") | own
        else:
            patches = patches.resolve()
            own = pins = (
                {patches.name: patches} if (patches / FILE_NAME).exists() else pins_in(patches)
            )
            if not pins:
                raise UsageError(f"{patches} holds no {FILE_NAME}, nor a folder with one")
        name = name or _default_pin(patches or root / "patches", own)
        if name == LATEST and name not in pins:
            name = _newest(own or pins)
        if name not in pins:
            raise UsageError(f"there is no pin {name!r}", f"Pins: {', '.join(pins)}.")
        return cls(root.resolve(), _migrated(Pin.load(pins[name])))

    @property
    def defaults(self) -> defaults.Defaults:
        return defaults.load(self.resource(f"patches/{defaults.FILE_NAME}").parent)

    @property
    def model(self) -> str:
        """The model that is tested and served unless an option names another."""
        return self.pin.config.model or self.defaults.model

    @property
    def work(self) -> Path:
        return self.root / "work" / self.pin.name

    @property
    def checkout(self) -> Path:
        return self.work / "vllm"

    @property
    def report(self) -> Path:
        return self.work / "report"

    def resource(self, name: str) -> Path:
        """Return the project's own copy of a file or folder, or else the shipped one."""
        return self.root / name if (self.root / name).exists() else SHIPPED / name

    def locked(self) -> AbstractContextManager[None]:
        return files.locked(self.root / "work" / f".{self.pin.name}.lock")

    @property
    def is_installed_copy(self) -> bool:
        return INSTALLED and self.pin.folder.is_relative_to(SHIPPED)

    def folder_for(self, name: str) -> Path:
        """Return the folder for a new pin: beside this one, unless this one is installed."""
        return (self.root / "patches" if self.is_installed_copy else self.pin.folder.parent) / name

    def require_own_series(self) -> None:
        if self.is_installed_copy:
            raise UsageError(
                f"pin {self.pin.name} is the copy installed with vllm-series",
                f"Copy it out for editing with {hints.command('init', pin=self.pin.name)}.",
            )
