"""A process that runs the test files of one tree, one after another, and imports vLLM only once."""

import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import msgspec

from vllm_series.build.runtime import Runtime
from vllm_series.engine import coverage
from vllm_series.pins.defaults import Sampling
from vllm_series.system import files, process
from vllm_series.system.errors import SeriesError
from vllm_series.testing import results
from vllm_series.testing.results import PLUGINS, Result

# A test that may download a model and start a server gets this long.
UNGUARDED_SECONDS = 3600


class Job(msgspec.Struct, frozen=True):
    """One file, and which of its tests to run. They run in the file's own order."""

    path: str
    # If there are any, only these tests are run.
    only: Sequence[str] = ()
    leave_out: Sequence[str] = ()
    # With `sampling`, only some tests are run: above all those whose source has one of `names`.
    sampling: Sampling | None = None
    names: Sequence[str] = ()
    per_test: float = UNGUARDED_SECONDS
    exit_first: bool = False
    collect_only: bool = False
    # Files whose modules are imported first, so that it runs as it did in another worker.
    after: Sequence[str] = ()


class Worker(ExitStack):
    """It starts with its first job, and ends with the `with` block."""

    def __init__(
        self,
        runtime: Runtime,
        folder: str,
        log: Path,
        *,
        guarded: bool = False,
        last_on_path: Sequence[Path] = (),
    ) -> None:
        """pytest runs from `folder` of the tree. `guarded` keeps tests from network and servers."""
        super().__init__()
        self.runtime = runtime
        self.log = log
        # The files that it has run.
        self.loaded: list[str] = []
        self._cwd = Path(runtime.tree, folder)
        self._settings = {"root": runtime.tree, "on_gpu": runtime.on_gpu, "guarded": guarded}
        self._last_on_path = list(map(str, last_on_path))
        self._started: tuple[Path, subprocess.Popen[bytes]] | None = None
        self._lock = threading.Lock()

    def _start(self) -> tuple[Path, subprocess.Popen[bytes]]:
        jobs = self.enter_context(files.temporary())
        settings = {**self._settings, "last_on_path": self._last_on_path}
        files.write(jobs / "settings.json", msgspec.json.encode(settings))
        self.log.unlink(missing_ok=True)
        self.callback(coverage.keep_only_passed, self.runtime)
        env = self.runtime.with_plugin(PLUGINS).test_environ()
        command = [self.runtime.python, str(PLUGINS / "series_worker.py"), str(jobs)]
        return jobs, self.enter_context(process.spawn(command, self.log, cwd=self._cwd, env=env))

    def run(self, job: Job) -> list[Result]:
        with self._lock:
            jobs, child = self._started = self._started or self._start()
            waiting = jobs / f"{len(self.loaded)}.json"
            written = waiting.with_suffix(".jsonl")
            hits, functions = coverage.hits_of(self.runtime)
            more = {"results": str(written), "hits": hits, "functions": functions}
            files.write(waiting, msgspec.json.encode(msgspec.structs.asdict(job) | more))
            self.loaded.append(job.path)
            while waiting.exists():
                if child.poll() is not None:
                    files.require_room(jobs, self.log)
                    said = process.tail(process.read_log(self.log))
                    message = f"the tests of {job.path} could not be run:\n{said}"
                    raise SeriesError(message, f"The whole output is in {self.log}")
                time.sleep(0.01)
            files.require_room(jobs, self.log)
            return results.read(written)
