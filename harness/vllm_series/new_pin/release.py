"""What a release's own files say about the packages that it needs."""

import email
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from packaging.requirements import InvalidRequirement, Requirement

from vllm_series.build import locks
from vllm_series.build.locks import name_of
from vllm_series.pins import pre_commit
from vllm_series.pins.pin import Pin
from vllm_series.series.checkout import base
from vllm_series.series.checkout.relocate import Layouts
from vllm_series.system import files
from vllm_series.system.git import Git, decode


@dataclass(frozen=True)
class Release:
    repo: Git

    @classmethod
    def of(cls, pin: Pin) -> "Release":
        return cls(base.repository(pin))

    def read(self, name: str) -> str | None:
        found = self.repo.read(base.TAG, name)
        return None if found is None else decode(found)

    @cached_property
    def paths(self) -> set[str]:
        return set(self.repo.names("ls-tree", "-r", "-t", "--name-only", base.TAG))

    def locate(self, name: str) -> str | None:
        """Find a file, which may have moved between requirements-X.txt and requirements/X.txt."""
        moves: tuple[tuple[str, str], ...] = (
            ("requirements-", "requirements/"),
            ("requirements/", "requirements-"),
        )
        moves += (("-build.txt", "/build/cuda.txt"), ("/build.txt", "/build/cuda.txt"))
        return next(
            (n for n in (name, *(name.replace(*m) for m in moves)) if n in self.paths), None
        )

    @cached_property
    def versions(self) -> dict[str, Requirement]:
        """What it asks of each package. What it needs to run comes before what its tests pin."""
        listed = [p for p in sorted(self.paths) if re.fullmatch(r"requirements[-/]\w+\.txt", p)]
        lines = list(self._published)
        for kind in ("common", "cuda", "cpu", "build", "lint", "test"):
            for path in (path for path in listed if path.endswith(f"{kind}.txt")):
                lines += [line.partition(" #")[0] for line in (self.read(path) or "").split("\n")]
        lines += [f"{tool}=={version}" for tool, version in pre_commit.hook_versions(*self._hooks)]
        found: dict[str, Requirement] = {}
        for line in lines:
            with suppress(InvalidRequirement):
                wanted = Requirement(re.sub(r"\+[a-z]\w*", "", line))
                here = not wanted.marker or wanted.marker.evaluate({"extra": ""})
                if here and wanted.specifier:
                    found.setdefault(name_of(line), wanted)
        return found

    @cached_property
    def linters(self) -> set[str]:
        """The tools that it pins for linting."""
        pinned = pre_commit.hook_versions(*self._hooks)
        listed = self.read("requirements-lint.txt")
        return {tool for tool, _ in pinned} | set(re.findall(r"(?m)^([\w-]+)==", listed or ""))

    def packages_for(self, linters: Collection[str]) -> list[str]:
        return pre_commit.packages_for(linters, *self._hooks)

    @cached_property
    def _hooks(self) -> tuple[str, str]:
        """The text of its pre-commit config, and what to call that in an error."""
        return self.read(pre_commit.FILE_NAME) or "", f"the release's {pre_commit.FILE_NAME}"

    def new_homes(self, old: "Release", paths: list[str]) -> dict[str, str]:
        """Return where each of these files of an `old` release is now, if it was renamed."""
        with files.temporary() as folder:
            both = Git.init(folder, bare=True)
            for one in (old, self):
                both.take_objects(one.repo)
            ends = (one.repo("rev-parse", base.TAG) for one in (old, self))
            renamed = Layouts(both, *ends).renamed
        return {path: renamed[path] for path in paths if path in renamed}

    @cached_property
    def _published(self) -> list[str]:
        return email.message_from_string(self.read("PKG-INFO") or "").get_all("Requires-Dist", [])

    def left_out_of_wheel(self, names: list[str]) -> list[str]:
        """Return the packages that setup.py takes out of the CUDA requirements before publishing.

        They are those that the files ask for and the published metadata does not.
        """
        published = set(map(name_of, self._published))
        asked = {name_of(line) for file in names for line in locks.requirements(file, self.read)}
        script = (self.read("setup.py") or "").replace("_", "-")
        return sorted(name for name in asked - published if published and f'"{name}' in script)
