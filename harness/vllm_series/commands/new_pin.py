"""Writing the folder of a new pin."""

import re
import shutil
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import msgspec
import tomlkit

from vllm_series.checkout import apply, base
from vllm_series.pins import target
from vllm_series.pins.pin import FILE_NAME, FORMAT, Download, Pin
from vllm_series.pins.project import Project
from vllm_series.pins.target import Target
from vllm_series.runtime import locks
from vllm_series.system import files
from vllm_series.system.errors import SeriesError, UsageError

# Dependencies are resolved as they stood this long after a release.
_SETTLING = timedelta(days=21)


def require_free(folder: Path) -> None:
    if not re.fullmatch(r"[0-9A-Za-z][\w.+-]*", folder.name):
        raise UsageError(f"{folder.name!r} cannot name a pin", "Use letters, digits and . + - _")
    if folder.exists():
        raise SeriesError(f"{folder} exists already", "It was left as it is.")


def _retarget(document: Any, to: Target) -> str:
    """`document`, a pin's upstream.toml with its comments, pointed at another source."""
    document["version"] = to.version
    tables = {"sdist" if isinstance(to.source, Download) else "git": to.source, "wheel": to.wheel}
    for name in ("sdist", "git", "wheel"):
        if source := tables.get(name):
            document[name] = {k: v for k, v in msgspec.structs.asdict(source).items() if v}
        else:
            document.pop(name, None)
    for spec in document.get("environments", {}).values():
        if "exclude_newer" in spec and to.day:
            settled = min(date.fromisoformat(to.day) + _SETTLING, date.today())
            spec["exclude_newer"] = max(spec["exclude_newer"], settled.isoformat())
    return tomlkit.dumps(document)


def derive(old: Pin, to: Target, folder: Path) -> Pin:
    """`old`'s settings for another source, without its patches or the locks that depend on it."""
    stale = [f"{name}.lock" for name, spec in old.config.environments.items() if spec.files]
    shutil.copytree(old.folder, folder, ignore=shutil.ignore_patterns("*.patch", ".*", *stale))
    files.write(folder / FILE_NAME, _retarget(tomlkit.parse(files.read_text(old.file)), to))
    return Pin.load(folder)


def copy(project: Project) -> Path:
    folder = project.root / "patches" / project.pin.name
    require_free(folder)
    with files.staged(folder) as stage:
        skip = shutil.ignore_patterns("__pycache__")
        shutil.copytree(project.pin.folder, stage, dirs_exist_ok=True, ignore=skip)
    return folder


def empty(project: Project, version: str) -> Path:
    """A pin with no patches, whose `cuda` backend runs on the release's own wheel."""
    to = target.release(version)
    folder = project.root / "patches" / to.version
    require_free(folder)
    cuda: dict[str, Any] = {"packages": ["pytest", "pytest-asyncio", "tblib"], "disk_gib": 12}
    cuda |= {"exclude_newer": to.day} if to.day else {}
    document: dict[str, Any] = {
        "format": FORMAT,
        "version": to.version,
        "environments": {"cuda": cuda, "eval": {"packages": ["lm-eval[api]==0.4.13"]}},
        "backends": {"cuda": {"recipe": "cuda-wheel", "environment": "cuda"}},
        "live": {"cases": ["test_smoke.py"]},
    }
    with files.staged(folder) as stage:
        files.write(stage / FILE_NAME, _retarget(document, to))
        source = base.repository(Pin.load(stage))

        def present(*names: str) -> list[str]:
            return [name for name in names if source.read(base.TAG, name) is not None]

        cuda["files"] = present(
            "requirements/cuda.txt", "requirements-cuda.txt", "requirements.txt"
        )
        document["unit"] = {"upstream": present("tests/test_sampling_params.py")}
        files.write(stage / FILE_NAME, tomlkit.dumps(document))
    made = Project(project.root, Pin.load(folder))
    locks.lock(made, apply.ensure(made).path)
    return folder
