"""The live tests of a project: the shipped ones, with the project's own added to them."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vllm_series.checks.inputs import Inputs
from vllm_series.pins.pin import Pin
from vllm_series.pins.project import SHIPPED, Project, pins_in

FOLDER = "tests/live"
_FIXTURES = "shipped_fixtures"
# A folder with all of these is a copy of the whole suite, whose conftest replaces the shipped one.
_WHOLE_COPY = ("pytest.ini", "conftest.py", "client.py")


@dataclass(frozen=True)
class Suite:
    shipped: Path
    own: Path | None

    @classmethod
    def of(cls, project: Project, inputs: Inputs) -> "Suite":
        """Return the tests as they are now. Their paths are a key for their content."""
        shipped = inputs.copy(SHIPPED / FOLDER, "the shipped live tests")
        own = project.root / FOLDER
        if own == SHIPPED / FOLDER or not own.is_dir():
            return cls(shipped, None)
        return cls(shipped, inputs.copy(own, "your live tests"))

    @property
    def key(self) -> str:
        return " ".join(folder.parent.name for folder in (self.shipped, self.own) if folder)

    @property
    def _is_whole_copy(self) -> bool:
        return bool(self.own and all((self.own / name).exists() for name in _WHOLE_COPY))

    def newer_than_copy(self, cases: Sequence[str]) -> list[str]:
        """Return the shipped cases that a project's copy of the whole suite lacks.

        They were written for today's fixtures, so they cannot run on the copy's.
        """
        if not (self.own and self._is_whole_copy):
            return []
        names = {case: case.partition("::")[0] for case in cases}
        return [
            case
            for case, name in names.items()
            if (self.shipped / name).exists() and not (self.own / name).exists()
        ]

    def assemble(self, target: Path) -> list[str]:
        """Copy the tests into `target`, and return the options that pytest needs for them."""
        shutil.copytree(self.shipped, target, dirs_exist_ok=True)
        options = []
        if self.own and not self._is_whole_copy:
            (target / "conftest.py").rename(target / f"{_FIXTURES}.py")
            options = ["-p", _FIXTURES]
        if self.own:
            shutil.copytree(self.own, target, dirs_exist_ok=True)
        return options

    def cases(self, project: Project) -> list[str]:
        """Return the pin's cases, and the project's own test files that no pin lists."""
        pin = project.pin
        folders = {*pins_in(SHIPPED / "patches").values(), *pins_in(pin.folder.parent).values()}
        lists = [pin.config.live, *(Pin.load(f).config.live for f in folders - {pin.folder})]
        listed = {c.partition("::")[0] for live in lists for c in (*live.cases, *live.thorough)}
        folder = self.shipped if project.root == SHIPPED else self.own
        own = sorted(path.name for path in folder.glob("test_*.py")) if folder else []
        return [*pin.config.live.cases, *(name for name in own if name not in listed)]
