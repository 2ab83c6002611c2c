"""Results of earlier runs, kept in the cache and reused when every input is the same."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Generic, Literal, TypeVar

import msgspec

from vllm_series.system import cache, files

T = TypeVar("T")

_KEPT_OF_EACH_KIND = 500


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
    # Asked before a result is reused or saved: it is false if some input is not in the keys.
    keys_are_whole: Callable[[], bool] = lambda: True

    def peek(self, kind: str, key: str, value_type: type[T]) -> T | None:
        """Return a saved result if there is one, and run nothing."""
        entry = _read(cache.root() / "results" / kind / key, value_type)
        return entry.value if entry else None

    def reusable(self, kind: str, key: str, value_type: type[T]) -> T | None:
        """Return the saved result that `get` would reuse, if there is one."""
        return None if self.fresh or not self.keys_are_whole() else self.peek(kind, key, value_type)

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
        if not self.keys_are_whole():
            return run(), ""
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
