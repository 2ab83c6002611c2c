"""Removing from the cache what no pin of a project uses. All of it can be made again."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from vllm_series.build import environment, locks
from vllm_series.pins.pin import Pin
from vllm_series.pins.project import Project, pins_in
from vllm_series.system import cache, files


def _in_use(pin: Pin) -> Iterator[tuple[str, str]]:
    """Yield the kind and the key of each entry that a pin needs."""
    yield "bases", pin.base_key
    for item in filter(None, (pin.config.sdist, pin.config.wheel)):
        yield "downloads", item.sha256.lower()
    for name in pin.config.environments:
        if pin.lock_file(name).is_file():
            yield "environments", environment.key(pin, locks.read(pin, name))


def _pins(project: Project) -> list[Pin]:
    folders = {
        *pins_in(project.root / "patches").values(),
        *pins_in(project.pin.folder.parent).values(),
    }
    return list(map(Pin.load, folders))


def _unused(pins: Sequence[Pin]) -> Iterator[Path]:
    wanted = {entry for pin in pins for entry in _in_use(pin)}
    for kind in ("bases", "downloads", "environments", "stand-ins"):
        entries = (path for path in (cache.root() / kind).glob("[!.]*") if path.is_dir())
        yield from (path for path in entries if (kind, path.name) not in wanted)


def prune(project: Project) -> list[Path]:
    """Return what was removed."""
    removed = list(_unused(_pins(project)))
    for folder in removed:
        with files.locked(folder.with_name(f"{folder.name}.lock")):
            files.remove(folder)
            cache.log_of(folder).unlink(missing_ok=True)
    return removed
