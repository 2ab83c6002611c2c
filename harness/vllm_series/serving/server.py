"""A real `vllm serve` on loopback, for as long as a `with` block lasts."""

import http.client
import random
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from vllm_series.build.runtime import HOST, Runtime
from vllm_series.system import files, process
from vllm_series.system.errors import SeriesError

MODEL_NAME = "model"

_START_SECONDS = 900
# Linux gives the ports from 32768 up to any process that asks for one, as a starting vLLM does many
# times. One of those could be gone before the server that we chose it for has bound it.
_PORTS = range(10_000, 29_000)


class ServerError(SeriesError):
    def __init__(self, what: str, log: Path) -> None:
        self.log = log
        self.output = process.read_log(log)
        super().__init__(f"{what}:\n{process.tail(self.output)}", f"The whole log is in {log}")


class ServerKilledError(ServerError):
    """The machine is to blame: a signal, a timeout, a busy port or a full disk."""

    # injected/pytest_plugins/series_recorder.py reads this.
    is_environment_fault = True


@dataclass(frozen=True)
class Server:
    """A running server. `model` is the name to put in a request."""

    port: int
    log: Path
    child: subprocess.Popen[bytes]
    model: str = MODEL_NAME

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    def require_alive(self) -> None:
        if (status := self.child.poll()) is not None:
            disk_is_full = shutil.disk_usage(self.log).free < files.MIB
            outside = status < 0 or disk_is_full or self._port_is_taken()
            kind = ServerKilledError if outside else ServerError
            raise kind(f"the server exited with status {status}", self.log)

    def _port_is_taken(self) -> bool:
        try:
            socket.create_server((HOST, self.port)).close()
        except OSError:
            return True
        return False

    def healthy(self, seconds: float = 1) -> bool:
        try:
            with closing(
                http.client.HTTPConnection(HOST, self.port, timeout=seconds)
            ) as connection:
                connection.request("GET", "/health")
                return connection.getresponse().status == http.HTTPStatus.OK
        except (OSError, http.client.HTTPException):
            return False


def free_port() -> int:
    for port in random.SystemRandom().choices(_PORTS, k=100):
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError as error:
                reason = error.strerror
            else:
                return port
    raise SeriesError(f"no port of {HOST} from {_PORTS[0]} to {_PORTS[-1]} can be used: {reason}")


@contextmanager
def start(
    runtime: Runtime,
    model: Path,
    args: Sequence[str],
    log: Path,
    env: Mapping[str, str] | None = None,
    *,
    wait: float = 0,
) -> Iterator[Server]:
    """Start a server for a test, with the pin's test arguments, in the folder of `log`.

    It gets `wait` seconds to come up, if that is more than usual.
    """
    port = free_port()
    command = [
        *([runtime.launcher] if runtime.launcher else []),
        *(runtime.vllm, "serve", str(model), "--host", HOST, "--port", str(port)),
        *("--served-model-name", MODEL_NAME, *runtime.serve_args, *runtime.test_serve_args, *args),
    ]
    environ = {**runtime.test_environ(), "PYTHONUNBUFFERED": "1", **(env or {})}
    with watch(command, port, log, env=environ, cwd=log.parent, wait=wait) as server:
        yield server


@contextmanager
def watch(
    command: process.Command,
    port: int,
    log: Path,
    *,
    env: Mapping[str, str],
    cwd: Path,
    model: str = MODEL_NAME,
    wait: float = 0,
) -> Iterator[Server]:
    """Run `command` and yield once it is healthy. If it exits first, raise with its last lines."""
    log.unlink(missing_ok=True)
    with process.spawn(command, log, env=env, cwd=cwd) as child:
        server = Server(port, log, child, model)
        wait = max(wait, _START_SECONDS)
        deadline = time.monotonic() + wait
        while not server.healthy():
            server.require_alive()
            if time.monotonic() > deadline:
                raise ServerKilledError(f"the server was not up after {wait:g} s", log)
            time.sleep(0.03)
        yield server
