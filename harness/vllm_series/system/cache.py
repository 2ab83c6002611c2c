"""The user's cache: things made once, keyed by their inputs, shared by all clones."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from vllm_series.system import files

_COMPLETE = ".complete"


def root() -> Path:
    from platformdirs import user_cache_path

    if Path(os.environ.get("XDG_CACHE_HOME") or "/").is_absolute():
        return user_cache_path("vllm-series")
    return Path.home() / ".cache" / "vllm-series"  # The XDG rule for a relative path.


def entry(kind: str, key: str, make: Callable[[Path], None]) -> Path:
    """The folder for `key`, filled by `make` unless an earlier run completed it.

    It is filled in place, since environments hold their own absolute path.
    """
    folder = root() / kind / key
    if not (folder / _COMPLETE).exists():
        with files.locked(folder.with_name(f"{key}.lock")):
            if not (folder / _COMPLETE).exists():
                files.remove(folder)
                folder.mkdir()
                log_of(folder).unlink(missing_ok=True)
                try:
                    make(folder)
                    (folder / _COMPLETE).touch()
                except BaseException:
                    shutil.rmtree(folder, ignore_errors=True)
                    raise
    return folder


def log_of(folder: Path) -> Path:
    """Where the making of an entry is logged; it outlasts a failure."""
    return folder.with_name(f"{folder.name}.log")
