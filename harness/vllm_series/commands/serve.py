"""The `build`, `serve` and `run` commands: using the patched vLLM rather than checking it."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from vllm_series.checkout import apply
from vllm_series.pins.project import Project
from vllm_series.runtime import backends, foreground, runtime, server
from vllm_series.runtime.runtime import Runtime
from vllm_series.system.errors import UsageError


def build(project: Project, backend: str | None, *, unpatched: bool = False) -> Runtime:
    """Make the checkout, or the unpatched release, ready to run."""
    checkout = apply.ensure(project)
    tree = apply.unpatched(checkout) if unpatched else checkout.git
    return backends.build(project.pin, tree, backend)


def execute(
    project: Project, command: Sequence[str], backend: str | None, *, unpatched: bool
) -> NoReturn:
    """Replace this process with `command`, in the built environment."""
    foreground.execute(build(project, backend, unpatched=unpatched), command, os.environ)


def in_foreground(project: Project, model: str | None, args: str, backend: str | None) -> NoReturn:
    """Replace this process with the patched `vllm serve`."""
    words = foreground.split(args)
    foreground.serve(build(project, backend), model or project.model, words)


@contextmanager
def in_background(
    project: Project, model: str | None, args: Sequence[str], backend: str | None
) -> Iterator[server.Server]:
    """Start the server of `in_foreground` as a child, on a free port. Its log is kept."""
    if any(arg.partition("=")[0] in ("--host", "--port", "--uds") for arg in args):
        raise UsageError("the server's address is chosen for you", "Read it from `server.url`.")
    built, name, port = build(project, backend), model or project.model, server.free_port()
    command = [*foreground.serve_command(built, name, args), "--port", str(port)]
    logs = project.work / "serve"
    logs.mkdir(parents=True, exist_ok=True)
    log = Path(tempfile.mkdtemp(dir=logs), "server.log")
    env = built.environ({**runtime.PRIVATE, **os.environ})
    with server.watch(command, port, log, env=env, cwd=Path.cwd(), model=name) as running:
        yield running
