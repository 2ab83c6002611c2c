"""The server of `make serve`, as a child process for the Python API."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from vllm_series.build import backends, runtime
from vllm_series.build.runtime import BackendChoice
from vllm_series.pins.project import Project
from vllm_series.serving import foreground, server
from vllm_series.system.errors import UsageError


@contextmanager
def in_background(
    project: Project, model: str | None, args: Sequence[str], backend: BackendChoice
) -> Iterator[server.Server]:
    """Start the server on a free port. Its log is kept."""
    if any(arg.partition("=")[0] in ("--host", "--port", "--uds") for arg in args):
        raise UsageError("the server's address is chosen for you", "Read it from `server.url`.")
    built = backends.build_checkout(project, backend)
    name = model or project.model
    port = server.free_port()
    command = [*foreground.serve_command(built, name, args), "--port", str(port)]
    logs = project.work / "serve"
    logs.mkdir(parents=True, exist_ok=True)
    log = Path(tempfile.mkdtemp(dir=logs), "server.log")
    env = built.environ({**runtime.PRIVATE, **os.environ})
    with server.watch(command, port, log, env=env, cwd=Path.cwd(), model=name) as running:
        yield running
