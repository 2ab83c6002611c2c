"""Running many of upstream's test files on one tree, within limits of time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

import msgspec

from vllm_series.build.runtime import Runtime
from vllm_series.pins.defaults import Budget
from vllm_series.system import files, process, slots
from vllm_series.system.errors import SeriesError
from vllm_series.testing import listed

# How long the imports of one file may take. The first also compiles all of vLLM.
_IMPORT_SECONDS = 900
_SCRIPT = listed.PLUGINS / "series_many_files.py"


class Ending(StrEnum):
    """What became of a test or a file. series_recorder.py writes these."""

    STARTED = "started"
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
    CANNOT_RUN = "cannot run"
    TOO_SLOW = "too slow"
    # For a file: its turn ended with tests left, or all of its tests have been tried.
    CUT_SHORT = "cut short"
    DONE = "done"


class Ran(msgspec.Struct, frozen=True):
    test: str
    outcome: Ending
    seconds: float = 0
    # What the test lacked, or why it skipped itself, if that is known.
    reason: str = ""
    detail: str = ""

    @property
    def file(self) -> str:
        return self.test.partition("::")[0]


class WantedFile(msgspec.Struct, frozen=True):
    path: str
    # Its tests that have one of these names go first.
    names: Sequence[str] = ()
    # If there are any, only these tests are run.
    only: Sequence[str] = ()


@dataclass
class Tally:
    tests: dict[str, Ran] = field(default_factory=dict)
    # The files of which every test was tried.
    whole: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Runner:
    # The folder in the tree from which pytest runs.
    folder: str
    leave_out: Sequence[str]
    variables: Mapping[str, str]

    def run(
        self, runtime: Runtime, wanted: Sequence[WantedFile], budget: Budget, log: Path
    ) -> Tally:
        """Run the files in order, in one slot, until the budget is spent."""
        if not wanted:
            return Tally()
        results = log.with_suffix(".jsonl")
        job = {
            **msgspec.structs.asdict(budget),
            "per_import": _IMPORT_SECONDS,
            "root": runtime.tree,
            "files": wanted,
            "leave_out": self.leave_out,
            "on_gpu": runtime.on_gpu,
            "results": str(results),
        }
        files.write(log.with_suffix(".json"), msgspec.json.encode(job))
        env = {**runtime.with_plugin(listed.PLUGINS).test_environ(), **self.variables}
        command = [runtime.python, str(_SCRIPT), str(log.with_suffix(".json"))]
        with slots.take(runtime.slots):
            cwd = Path(runtime.tree, self.folder)
            status = process.run_logged(command, log, cwd=cwd, env=env, check=False)
        if status:
            raise SeriesError(
                f"upstream's tests could not be run:\n{process.tail(process.read_log(log))}",
                f"The whole output is in {log}",
            )
        lines = msgspec.json.Decoder(Ran).decode_lines(results.read_bytes())
        marks = (Ending.STARTED, Ending.CUT_SHORT, Ending.DONE)
        return Tally(
            {line.test: line for line in lines if line.outcome not in marks},
            {line.test for line in lines if line.outcome is Ending.DONE},
        )

    def rerun(self, runtime: Runtime, tests: Sequence[str], per_test: float, log: Path) -> Tally:
        """Run just these tests, each file in a new process. A test may be a whole file."""
        by_file: dict[str, list[str]] = {}
        for test in tests:
            by_file.setdefault(test.partition("::")[0], []).append(test)
        wanted = [WantedFile(path, only=only) for path, only in by_file.items()]
        return self.run(runtime, wanted, Budget(per_test=per_test), log)
