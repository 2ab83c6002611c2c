"""The functions of the Python API. They return data, and print only progress, to stderr."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path

from vllm_series.checkout import apply as applying
from vllm_series.commands import check as checking
from vllm_series.commands import serve as serving
from vllm_series.pins.project import Project
from vllm_series.report.results import Report
from vllm_series.runtime import foreground, installed
from vllm_series.runtime.server import Server
from vllm_series.system import hints

PathLike = str | os.PathLike[str]


def _hints_for(project: Project) -> AbstractContextManager[None]:
    elsewhere = project.pin.folder.parent != project.root / "patches"
    patches = project.pin.folder if elsewhere and not project.is_installed_copy else None
    return hints.using(pin=project.pin.name, patches=patches, root=project.root)


def _words(args: Sequence[str]) -> list[str]:
    return foreground.split(args) if isinstance(args, str) else list(map(str, args))


def apply(project: Project, *, force: bool = False) -> Path:
    """Make the checkout exactly the pin's series, and return its folder.

    Raises `SeriesError` if the checkout holds work of yours, unless `force` is set, which saves
    that work under a backup ref first.
    """
    with _hints_for(project):
        return applying.apply(project, force=force).path


def check(
    project: Project,
    *,
    backend: str | None = None,
    compare: bool = True,
    model: PathLike | None = None,
    task: str | None = None,
    data: PathLike | None = None,
    limit: int | None = None,
    prompts: PathLike | None = None,
    args: Sequence[str] = (),
    fresh: bool = False,
    python: PathLike | None = None,
) -> Report:
    """Do what `vllm-series check` does, and return the report whether it passed or not.

    The options are those of the command. One that is refused raises `SeriesError`.
    """
    with _hints_for(project):
        backend = installed.backend_for(backend, python)
        options = checking.options(
            project,
            backend,
            model=os.fspath(model) if model else None,
            task=task,
            data=Path(data) if data else None,
            limit=limit,
            prompts=Path(prompts) if prompts else None,
            args=_words(args),
        )
        return checking.run(project, replace(options, compare=compare, fresh=fresh))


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
    name, backend = os.fspath(model) if model else None, installed.backend_for(backend, python)
    with _hints_for(project), serving.in_background(project, name, _words(args), backend) as server:
        yield server
