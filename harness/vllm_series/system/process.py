"""Child processes. None that is started here outlives the harness."""

import errno
import os
import re
import shlex
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from vllm_series.system.errors import SeriesError, UsageError

Command = Sequence[str | Path]
T = TypeVar("T")
R = TypeVar("R")

# Every process that descends from a child inherits a variable with this prefix and a unique end.
# That is how one which starts a session of its own, as upstream's test servers do, is found again.
LEASH_PREFIX = "SERIES_LEASH_"

# The child leads a new session, with a watcher that blocks on a pipe from us. When the pipe closes,
# because we are done or were killed outright, the watcher ends every process that has the variable
# named in $0, every process group in the session, and last its own group.
_LEASH = r"""
exec 3<&0 </dev/null
(
    trap '' INT TERM
    read -r _ <&3
    for round in 1 2 3; do
        marked=$(grep -lz "^$0=" /proc/[0-9]*/environ | cut -d/ -f3)
        [ -n "$marked" ] && kill -s KILL $marked || break
    done
    cat /proc/[0-9]*/stat | sed 's/ (.*) / /' | while read -r _ _ _ group session _; do
        [ "$session" = $$ ] && [ "$group" != $$ ] && kill -s KILL -- "-$group"
    done
    kill -s KILL 0
) >/dev/null 2>&1 &
export "$0=1" SPT_NOENV=1 # The second keeps setproctitle from overwriting the first.
exec "$@" 3<&-
"""
_GRACE_SECONDS = 10
_DISK_FULL = re.compile(rb"No space left on device|Disk quota exceeded|Out of diskspace")


class TimedOutError(SeriesError):
    """A command was ended because it ran for too long."""


class CommandError(SeriesError):
    """A command exited with a failure; `output` is what it printed."""

    def __init__(self, command: Command, status: int, output: str, hint: str = "") -> None:
        shown = shlex.join(map(str, command))
        shown = shown if len(shown) < 300 else shown[:300] + " ..."
        super().__init__(f"`{shown}` exited with status {status}:\n{tail(output)}", hint)
        self.output = output


def tail(text: str, lines: int = 20) -> str:
    return "\n".join(f"  {line}" for line in text.rstrip().splitlines()[-lines:])


def split(text: str, what: str) -> list[str]:
    """Split `text` into words as a shell would. Nothing is expanded or run."""
    try:
        return shlex.split(text)
    except ValueError as error:
        raise UsageError(f"cannot split {what} into words: {error}") from None


def read_log(log: Path) -> str:
    return log.read_text(encoding="utf-8", errors="replace")


def require(program: str, hint: str) -> str:
    path = shutil.which(program)
    if path is None:
        raise UsageError(f"{program} is not on PATH", hint)
    return path


def run(
    command: Command,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    check: bool = True,
) -> subprocess.CompletedProcess[bytes]:
    """Run a short command and capture what it prints."""
    try:
        done = subprocess.run(command, cwd=cwd, env=env, input=stdin, capture_output=True)
    except FileNotFoundError as error:
        raise UsageError(f"cannot run {command[0]}: {error.filename} does not exist") from None
    # Whatever the caller would make of the failure, it is not the fault of the command's input.
    if done.returncode == -signal.SIGXFSZ or (done.returncode and _DISK_FULL.search(done.stderr)):
        cause = errno.EFBIG if done.returncode == -signal.SIGXFSZ else errno.ENOSPC
        raise OSError(cause, f"{os.strerror(cause)}, while {command[0]} wrote in {cwd or '.'}")
    if check and done.returncode:
        output = (done.stdout[-4000:] + done.stderr).decode(errors="replace")
        raise CommandError(command, done.returncode, output)
    return done


def feed(command: Command, chunks: Iterable[bytes], *, cwd: Path, env: Mapping[str, str]) -> None:
    """Run a command that prints little, and that works on `chunks` while more are being made."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=cwd, env=env, stdin=pipe, stdout=pipe, stderr=pipe) as child:
        assert child.stdin
        try:
            with suppress(BrokenPipeError):  # The command has failed, and says why.
                child.stdin.writelines(chunks)
        finally:
            output = b"".join(child.communicate())
    if child.returncode:
        raise CommandError(command, child.returncode, output.decode(errors="replace"))


@contextmanager
def spawn(
    command: Command, log: Path, *, cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a command that appends to `log`. On exit, it and all its children are ended."""
    log.parent.mkdir(parents=True, exist_ok=True)
    mark = LEASH_PREFIX + os.urandom(8).hex()
    with log.open("ab") as output:
        child = subprocess.Popen(
            ["/bin/sh", "-c", _LEASH, mark, *command],
            cwd=cwd,
            env=env,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        yield child
    finally:
        try:
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGTERM)
                with suppress(subprocess.TimeoutExpired):
                    child.wait(_GRACE_SECONDS)
        finally:
            _end_descendants(child.pid, mark)
            child.communicate()


def _end_descendants(leader: int, mark: str) -> None:
    """Do the watcher's work at once, so that ports and memory are free when `spawn` returns."""
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            pid = int(entry.name)
            if os.getsid(pid) == leader:
                os.killpg(os.getpgid(pid), signal.SIGKILL)
            elif f"{mark}=".encode() in (entry / "environ").read_bytes():
                os.kill(pid, signal.SIGKILL)


def run_logged(
    command: Command,
    log: Path,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    check: bool = True,
    timeout: float | None = None,
) -> int:
    """Run a long command to its end, with its output in `log`."""
    with spawn(command, log, cwd=cwd, env=env) as child:
        try:
            status = child.wait(timeout)
        except subprocess.TimeoutExpired:
            message = f"{command[0]} did not finish in {timeout} s:\n{tail(read_log(log))}"
            raise TimedOutError(message, f"The whole output is in {log}") from None
    if check and status:
        raise CommandError(command, status, read_log(log), f"The whole output is in {log}")
    return status


def cores() -> int:
    return len(os.sched_getaffinity(0))


def parallel_jobs(gib_each: float) -> int:
    """As many jobs as there are cores and memory for."""
    import psutil

    fit_in_memory = int(psutil.virtual_memory().available / 2**30 / gib_each)
    return max(1, min(cores(), fit_in_memory))


def in_parallel(work: Callable[[T], R], items: Iterable[T], workers: int) -> list[R]:
    """`map` over threads. An error or Ctrl-C is raised at once, and starts nothing more."""
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(workers)
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
