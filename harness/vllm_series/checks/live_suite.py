"""The live tests of a project: the shipped ones, with the project's own added to them."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from vllm_series.pins.pin import Pin
from vllm_series.pins.project import SHIPPED, Project, pins_in
from vllm_series.system import files

FOLDER = "tests/live"
_FIXTURES = "shipped_fixtures"
# A folder with all of these is a copy of the whole suite, whose conftest replaces the shipped one.
_WHOLE_COPY = ("pytest.ini", "conftest.py", "client.py")


def _folders(project: Project) -> list[Path]:
    return [f for f in dict.fromkeys([SHIPPED / FOLDER, project.root / FOLDER]) if f.is_dir()]


def key(project: Project) -> str:
    return files.digest(*map(files.digest_files, _folders(project)))


def _is_whole_copy(folder: Path) -> bool:
    return all((folder / name).exists() for name in _WHOLE_COPY)


def newer_than_copy(project: Project, cases: Sequence[str]) -> list[str]:
    """Return the shipped cases that a project's copy of the whole suite lacks.

    They were written for today's fixtures, so they cannot run on the copy's.
    """
    shipped, *own = _folders(project)
    if not (own and _is_whole_copy(own[0])):
        return []
    paths = {case: case.partition("::")[0] for case in cases}
    return [c for c, p in paths.items() if (shipped / p).exists() and not (own[0] / p).exists()]


def assemble(project: Project, target: Path, *, shipped_only: bool = False) -> list[str]:
    """Copy the tests into `target`, and return the options that pytest needs for them."""
    shipped, *own = _folders(project)[: 1 if shipped_only else None]
    skip = shutil.ignore_patterns("__pycache__")
    shutil.copytree(shipped, target, ignore=skip, dirs_exist_ok=True)
    adds = bool(own) and not _is_whole_copy(own[0])
    if adds:
        (target / "conftest.py").rename(target / f"{_FIXTURES}.py")
    for folder in own:
        shutil.copytree(folder, target, ignore=skip, dirs_exist_ok=True)
    return ["-p", _FIXTURES] if adds else []


def cases(project: Project) -> list[str]:
    """Return the pin's cases, and the project's own test files that no pin lists."""
    folders = {*pins_in(SHIPPED / "patches").values(), *pins_in(project.pin.folder.parent).values()}
    lists = [Pin.load(folder).config.live for folder in folders]
    listed = {case.partition("::")[0] for live in lists for case in (*live.cases, *live.thorough)}
    own = (path.name for path in sorted((project.root / FOLDER).glob("test_*.py")))
    return [*project.pin.config.live.cases, *(name for name in own if name not in listed)]
