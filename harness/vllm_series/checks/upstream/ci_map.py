"""Upstream's own map from source paths to tests, which its CI keeps by hand."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import yaml

_FILES = (".buildkite/test-pipeline.yaml", ".buildkite/test_areas/*.yaml")


@dataclass(frozen=True)
class Area:
    """One job of upstream's CI. Each entry is the beginning of a path."""

    sources: tuple[str, ...]
    tests: tuple[str, ...]


def _steps(file: Path) -> Iterator[dict[str, object]]:
    # The map is one hint of several, so a file in another form is passed over.
    with suppress(yaml.YAMLError, TypeError, KeyError):
        steps = yaml.load(file.read_bytes(), yaml.CSafeLoader)["steps"]
        yield from (step for step in steps if isinstance(step, dict))


def read(tree: Path) -> list[Area]:
    areas = []
    for file in sorted(path for pattern in _FILES for path in tree.glob(pattern)):
        for step in _steps(file):
            listed = step.get("source_file_dependencies")
            paths = list(map(str, listed)) if isinstance(listed, list) else []
            commands = str(step.get("commands", step.get("command", "")))
            run = re.findall(r"(?<=\s)(?:tests/)?(\w[\w/]*/[\w.]*|test_\w+\.py)", commands)
            tests = {path for path in paths if path.startswith("tests/")}
            sources = tuple(path for path in paths if path not in tests)
            areas.append(Area(sources, (*tests, *(f"tests/{path}" for path in run))))
    return areas
