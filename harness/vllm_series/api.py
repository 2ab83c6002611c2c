"""The functions of the Python API. They return data, and print only progress, to stderr."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from vllm_series.build import installed
from vllm_series.checks import pipeline
from vllm_series.checks.options import Options, PathLike
from vllm_series.engine.report.results import Report
from vllm_series.pins.project import Project
from vllm_series.series.checkout import apply as applying
from vllm_series.serving import background as serving
from vllm_series.serving import foreground
from vllm_series.serving.server import Server
from vllm_series.system import hints


def _hints_for(project: Project) -> AbstractContextManager[None]:
    elsewhere = project.pin.folder.parent != project.root / "patches"
    patches = project.pin.folder if elsewhere and not project.is_installed_copy else None
    return hints.using(pin=project.pin.name, patches=patches, root=project.root)


def apply(project: Project, *, force: bool = False) -> Path:
    """Make the checkout exactly the pin's series, and return its folder.

    Raises `SeriesError` if the checkout holds work of yours, unless `force` is set, which saves
    that work under a backup ref first.
    """
    with _hints_for(project):
        return applying.apply(project, force=force).path


def check(project: Project, **options: Any) -> Report:
    """Do what `vllm-series check` does, and return the report whether it passed or not.

    The options are the fields of `Options`. One that is refused raises `SeriesError`.
    """
    with _hints_for(project):
        return pipeline.check(project, Options(**options))


@contextmanager
def serve(
    project: Project,
    *,
    model: PathLike | None = None,
    args: Sequence[str] = (),
    backend: str | None = None,
    python: PathLike | None = None,
) -> Iterator[Server]:
    """Run the patched `vllm serve` on a free loopback port for as long as the block lasts.

    The block starts once the server is healthy. If the server exits instead, `SeriesError` is
    raised with the end of its log.
    """
    name = os.fspath(model) if model else None
    choice = installed.backend_for(backend, python)
    with (
        _hints_for(project),
        serving.in_background(project, name, foreground.words(args), choice) as server,
    ):
        yield server
