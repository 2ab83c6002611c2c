"""The live tests of a project: the shipped ones, with the project's own added to them."""

import ast
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vllm_series.engine.inputs import Inputs
from vllm_series.pins.pin import Pin
from vllm_series.pins.project import Project, pins_in
from vllm_series.pins.shipped import SHIPPED
from vllm_series.pysource import source
from vllm_series.system.errors import UsageError

FOLDER = "tests/live"
_FIXTURES = "shipped_fixtures"
# A folder with all of these is a copy of the whole suite, whose conftest replaces the shipped one.
_WHOLE_COPY = ("pytest.ini", "conftest.py", "client.py")


def _refuse_older_copy(folder: Path) -> None:
    """The fixtures of earlier releases imported modules of the harness that have moved."""
    for node in ast.walk(source.parse((folder / "conftest.py").read_bytes())):
        module = node.module or "" if isinstance(node, ast.ImportFrom) else ""
        if module.startswith("vllm_series.") and module != "vllm_series.live":
            raise UsageError(
                f"{folder} is a copy of an earlier release's live tests, and imports {module}",
                "Delete the files that you copied, and keep your own tests: they then run on the "
                f"shipped fixtures. To keep a whole copy, make it again from {SHIPPED / FOLDER}.",
            )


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
        suite = cls(shipped, inputs.copy(own, "your live tests"))
        if suite._is_whole_copy:
            _refuse_older_copy(own)
        return suite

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
