"""Results of earlier runs, kept in the cache and reused when every input is the same."""

import os
import platform
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache as once
from pathlib import Path
from typing import Generic, Literal, TypeVar

import msgspec

from vllm_series.pins.pin import Pin
from vllm_series.runtime import environment, gpu
from vllm_series.runtime.runtime import Runtime
from vllm_series.system import cache, files, process

T = TypeVar("T")

_KEPT_OF_EACH_KIND = 500
# A larger file is known by its size and times rather than its content, which is slow to hash.
_LARGE_BYTES = 16 * files.MIB


class _Entry(msgspec.Struct, Generic[T]):
    format: Literal[1]
    date: str
    value: T


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class Store:
    # With `fresh`, nothing is reused. New results are still saved.
    fresh: bool = False
    # Asked before a result is saved: it is false once an input has changed during the run.
    inputs_hold: Callable[[], bool] = lambda: True

    def peek(self, kind: str, key: str, value_type: type[T]) -> T | None:
        """Return a saved result if there is one, and run nothing."""
        entry = _read(cache.root() / "results" / kind / key, value_type)
        return entry.value if entry else None

    def get(
        self,
        kind: str,
        key: str,
        value_type: type[T],
        run: Callable[[], T],
        *,
        worth_keeping: Callable[[T], bool],
        logs: Path | None = None,
    ) -> tuple[T, str]:
        """Return the saved result for `key` with its date, or else that of `run` with no date."""
        folder = cache.root() / "results" / kind / key
        if not self.fresh and (entry := _read(folder, value_type)):
            with suppress(OSError):
                if logs and (folder / "logs").exists():
                    shutil.copytree(folder / "logs", logs, dirs_exist_ok=True)
                os.utime(folder)
                return entry.value, entry.date
        lock = folder.parent.with_suffix(".lock")
        with files.locked(lock, quiet=True):
            files.remove(folder)  # If this run fails, no earlier pass may stand in for it later.
        value = run()
        if worth_keeping(value) and self.inputs_hold():
            # Text from git can hold bytes that are not UTF-8. JSON cannot, so that is not saved.
            with (
                suppress(UnicodeError),
                files.locked(lock, quiet=True),
                files.staged(folder) as stage,
            ):
                (stage / "result.json").write_bytes(msgspec.json.encode(_Entry(1, now(), value)))
                if logs and logs.exists():
                    shutil.copytree(logs, stage / "logs", ignore=_links)
                entries = sorted(
                    folder.parent.glob("[!.]*"), key=lambda path: -path.stat().st_mtime
                )
                for old in entries[_KEPT_OF_EACH_KIND:]:
                    files.remove(old)
        return value, ""


def _read(folder: Path, value_type: type[T]) -> _Entry[T] | None:
    try:
        data = (folder / "result.json").read_bytes()
        return msgspec.json.decode(data, type=_Entry[value_type])  # type: ignore[valid-type]
    except (OSError, msgspec.MsgspecError):
        return None


def _links(folder: str, names: list[str]) -> list[str]:
    """A model folder among the logs links to the weights, which must not be copied."""
    return [name for name in names if Path(folder, name).is_symlink()]


@once
def harness() -> str:
    """Return a key for the harness's own code, and for the libraries that it runs on."""
    package, libraries = Path(__file__).resolve().parents[1], Path(msgspec.__file__).parents[1]
    rooms = [path.name for path in package.iterdir() if path.name != "shipped"]
    installed = sorted(path.name for path in libraries.glob("*.dist-info"))
    return files.digest(files.digest_files(package, rooms), *installed)


def _machine(runtime: Runtime) -> str:
    processor = re.findall(r"^(?:model name|flags)\s*:.*", Path("/proc/cpuinfo").read_text(), re.M)
    cards = [(c.name, c.uuid, c.driver) for c in gpu.visible()] if runtime.on_gpu else []
    return repr((processor[:2], process.cores(), platform.libc_ver(), cards))


def packages(env: Path) -> str:
    """Return a key for what is installed in an environment, which a user can add to."""
    records = sorted(env.glob("lib/python*/site-packages/*.dist-info/RECORD"))
    return files.digest(env.name, *(f"{p.parent.name} {p.stat().st_size}" for p in records))


def model(folder: Path) -> str:
    """Return a key for the files of a model."""

    def describe(path: Path) -> str:
        stat = path.stat()
        large = stat.st_size > _LARGE_BYTES
        content = (
            (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) if large else files.sha256(path)
        )
        return f"{path.relative_to(folder)} {content}"

    return files.digest(*map(describe, files.files_under(folder)))


def setting(pin: Pin, runtime: Runtime) -> str:
    """Return a key for what every result depends on, whichever tree and tests it is about."""
    inherited = environment.inherited().items()
    variables = sorted(item for item in inherited if not item[0].startswith(process.LEASH_PREFIX))
    settings = [p.name for p in pin.folder.iterdir() if p.suffix != ".patch" and p.name[0] != "."]
    # A lock counts through the environment that is made from it, and one may appear mid-run.
    settings = [name for name in settings if not name.endswith(".lock")]
    return files.digest(
        harness(),
        pin.base_key,
        files.digest_files(pin.folder, settings),
        runtime.identity,
        packages(Path(runtime.env)),
        repr(variables),
        _machine(runtime),
    )
