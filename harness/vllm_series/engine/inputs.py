"""A run's inputs, fixed so that what was hashed is what is tested.

A small input is copied, and both the key and the tests use the copy. So an edit during the run
does no harm. A large one is hashed where it is and watched: if it changes, nothing is saved and the
run is no pass. One that cannot be hashed is noted, and then nothing is saved or reused.
"""

import json
import os
import re
import shutil
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import yaml

from vllm_series.build import models
from vllm_series.engine import saved
from vllm_series.system import files, fingerprints
from vllm_series.system.fingerprints import Fingerprint

_LARGEST_COPY = 16 * files.MIB
_MOST_FILES = 10_000
_HUB_ID = re.compile(r"[\w.-]+/[\w.-]+")
# vLLM takes these as words, even if there is a folder of that name.
_KEYWORDS = ("auto", "vllm")
# A server writes to these folders, or compares other paths with them, so a copy would not do.
_USED_IN_PLACE = ("--download-dir", "--allowed-local-media-path")


class Inputs:
    def __init__(self, folder: Path) -> None:
        """Keep the copies in `folder`, which loses those of the last run."""
        files.remove(folder)
        self.folder = folder
        # A key for each input, by a name for the report.
        self.keys: dict[str, str] = {}
        self.unhashable: list[str] = []
        # For inputs that are watched in some other way. Each returns what has changed.
        self.guards: list[Callable[[], list[str]]] = []
        self._copies: dict[Path, Path] = {}
        self._watched: dict[str, tuple[Callable[[], Fingerprint], Fingerprint]] = {}
        self._lock = threading.RLock()
        self._models: dict[str, Path] = {}
        # A download is slow, so it has a lock of its own.
        self.fetching = threading.RLock()

    def watch(
        self, name: str, roots: Sequence[Path], wanted: Callable[[str], bool] = lambda _: True
    ) -> str:
        """Return a key for the content of files and folders that are too large to copy."""
        with self._lock:
            if name not in self._watched:
                take = partial(fingerprints.of, roots, wanted)
                self._watched[name] = (take, take())
                self.keys[name] = self._watched[name][1].content
            return self.keys[name]

    def changed(self) -> list[str]:
        """Return the names of the watched inputs that are no longer as they were hashed."""
        with self._lock:
            names = [name for name, (take, first) in self._watched.items() if take() != first]
            return names + [name for guard in self.guards for name in guard()]

    def store(self, *, fresh: bool = False) -> saved.Store:
        """Return the saved results, for a run with these inputs."""
        return saved.Store(fresh, lambda: not self.changed(), lambda: not self.unhashable)

    def copy(self, path: Path, name: str = "") -> Path:
        """Return this run's copy of a file or folder. Its parent's name is its content's key."""
        with self._lock:
            if path not in self._copies:
                self._copies[path] = self._copy(path, name or str(path))
            return self._copies[path]

    def fetch(self, name: str) -> Path:
        """Return a model's own folder. The Hub is asked once, so all steps get one commit."""
        with self.fetching:
            if name not in self._models:
                self._models[name] = models.fetch(name)
            return self._models[name]

    def model(self, name: str) -> Path:
        """Return this run's copy of a model."""
        return self.copy(self.fetch(name), name)

    def _copy(self, path: Path, name: str) -> Path:
        is_huge = path.is_dir() and any(islice(path.rglob("*"), _MOST_FILES, None))
        if is_huge or not (path.is_file() or path.is_dir()):
            self.unhashable.append(name)
            return path
        large = []

        def copy_or_link(source: str | Path, target: str | Path) -> None:
            if not Path(source).is_file():  # A broken link, or a socket.
                return
            if Path(source).stat().st_size > _LARGEST_COPY:
                large.append(Path(source).resolve())
                Path(target).symlink_to(large[-1])
            else:
                shutil.copy(source, target)

        with files.scratch(self.folder / "new") as stage:
            if path.is_dir():
                skip = shutil.ignore_patterns("__pycache__", ".git")
                shutil.copytree(path, stage / path.name, copy_function=copy_or_link, ignore=skip)
                for folder in stage.glob("**/"):  # A copy of a read-only folder must be removable.
                    folder.chmod(0o755)
            else:
                copy_or_link(path, stage / path.name)
            parts = [
                f"{file.relative_to(stage)} {'' if file.is_symlink() else files.sha256(file)}"
                for file in files.files_under(stage)
            ]
            if large:
                parts.append(self.watch(f"the large files of {name}", sorted(large)))
            self.keys[name] = key = files.digest(*parts)
            if not (self.folder / key).exists():
                stage.rename(self.folder / key)
        return self.folder / key / path.name

    def arguments(self, words: Sequence[str], *, relative: bool = True) -> list[str]:
        """Return a server's arguments, with our copy in place of each path that they name.

        Unless `relative` is set, only an absolute path counts.
        """
        fixed = []
        flag = ""
        for word in words:
            name = ""
            equals = ""
            value = word
            if word.startswith("--"):
                name, equals, value = word.partition("=")
                flag = name.replace("_", "-")
            if flag in _USED_IN_PLACE:
                self.unhashable.append(flag)
            elif value:
                value = self._value(value, relative, is_settings=flag == "--config")
            fixed.append(name + equals + value)
        return fixed

    def _value(self, text: str, relative: bool, *, is_settings: bool = False) -> str:
        """Fix a path, a `name=path`, or the paths within a JSON value."""
        if path := _existing_path(text, relative):
            copy = self.copy(path)
            return str(self._settings(copy, relative) if is_settings else copy)
        with suppress(ValueError, RecursionError):
            if isinstance(data := json.loads(text), dict | list):
                fixed = self._within(data, relative)
                return text if fixed == data else json.dumps(fixed)
        label, equals, rest = text.partition("=")
        if equals and re.fullmatch(r"[\w./-]+", label):
            return f"{label}={self._value(rest, relative)}"
        if relative and (_HUB_ID.fullmatch(text) or "://" in text):
            self.unhashable.append(text)
        return text

    def _within(self, data: Any, relative: bool) -> Any:
        if isinstance(data, dict):
            return {key: self._within(value, relative) for key, value in data.items()}
        if isinstance(data, list):
            return [self._within(item, relative) for item in data]
        return self._value(data, relative) if isinstance(data, str) else data

    def _settings(self, copy: Path, relative: bool) -> Path:
        """A file of a server's arguments can name further files. Return one that names copies."""
        with suppress(yaml.YAMLError, OSError):  # The server says what is wrong with the file.
            data = yaml.safe_load(copy.read_bytes())
            if (fixed := self._within(data, relative)) != data:
                text = yaml.safe_dump(fixed, sort_keys=False)
                copy = self.folder / files.digest(text) / copy.name
                files.write(copy, text)
        return copy


def _existing_path(text: str, relative: bool) -> Path | None:
    with suppress(OSError, ValueError, RuntimeError):  # Most text cannot be a path at all.
        path = Path(text).expanduser()
        if text not in ("", *_KEYWORDS) and (relative or path.is_absolute()) and path.exists():
            return Path(os.path.abspath(path))  # noqa: PTH100  # A link keeps its own name.
    return None
