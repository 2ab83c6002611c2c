"""Recording which new statements run, and sharing them out among the patches."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from vllm_series import injected
from vllm_series.build.runtime import Runtime
from vllm_series.engine.report.results import Reach
from vllm_series.pysource import source, statements
from vllm_series.pysource.statements import Statement
from vllm_series.system import files, process
from vllm_series.system.git import Git

# It names the folder in which a process records. injected/warm_parent.py knows it too.
VARIABLE = "SERIES_REACHED"

_FOLDER = "reached"
_SCRIPT = injected.FOLDER / "instrument.py"


@dataclass(frozen=True)
class Coverage:
    """`tree` is a scratch tree that holds `tip`."""

    tree: Git
    base: str
    tip: str

    @cached_property
    def _new(self) -> dict[str, list[Statement]]:
        found = {}
        changed = self.tree.changed(self.base, self.tip, "--diff-filter=d")
        for path in filter(source.in_package, changed):
            added = source.changed_lines(self.tree, self.base, self.tip, path)[1]
            module = source.parse(self.tree.read(self.tip, path))
            found[path] = [one for one in statements.of(module) if not added.isdisjoint(one.lines)]
        return {path: new for path, new in found.items() if new}

    def install(self, runtime: Runtime) -> None:
        """Write the changed files' bytecode. For a GPU it is plain, as torch compiles from it."""
        self._compile(runtime, plain=runtime.on_gpu)

    @contextmanager
    def removed(self, runtime: Runtime) -> Iterator[None]:
        """Within the block the bytecode is plain, since recording takes time."""
        self._compile(runtime, plain=True)
        yield
        self.install(runtime)

    def _compile(self, runtime: Runtime, *, plain: bool) -> None:
        job = [
            {
                "path": f"{runtime.tree}/{path}",
                "name": files.digest(path),
                "lines": [] if plain else [one.first for one in new],
            }
            for path, new in self._new.items()
        ]
        text = msgspec.json.encode({"variable": VARIABLE, "files": job})
        process.run([runtime.python, _SCRIPT], env=runtime.test_environ(), stdin=text)

    def recording(self, runtime: Runtime, logs: Path) -> Runtime:
        """Return a copy whose processes record into a step's `logs`, which are saved with it."""
        for path, new in self._new.items():
            empty = bytes(max(one.first for one in new) + 1)
            files.write(logs / _FOLDER / files.digest(path), empty)
        return runtime.with_variables({VARIABLE: str(logs / _FOLDER)})

    def _authors(self, path: str) -> dict[int, str]:
        """Return the commit that last changed each line."""
        text = self.tree("blame", "--porcelain", f"{self.base}..{self.tip}", "--", path)
        headers = re.findall(r"(?m)^([0-9a-f]{40}) \d+ (\d+)", text)
        return {int(line): commit for commit, line in headers}

    def by_patch(self, history: Sequence[str], logs: Path) -> dict[int, Reach]:
        """Add up what all the steps under `logs` recorded, for each commit by its number."""
        numbers = {commit: number for number, commit in enumerate(history, start=1)}
        owned: dict[int, list[tuple[str, Statement, bool]]] = defaultdict(list)
        blamed = process.in_parallel(self._authors, self._new, process.cores())
        for (path, new), authors in zip(self._new.items(), blamed, strict=True):
            records = [r.read_bytes() for r in logs.glob(f"*/{_FOLDER}/{files.digest(path)}")]
            for one in new:
                ran = any(record[one.first] for record in records)
                for commit in {authors.get(line, "") for line in one.lines} & numbers.keys():
                    owned[numbers[commit]].append((path, one, ran))
        return {number: _reach(own) for number, own in owned.items()}


def _reach(own: Sequence[tuple[str, Statement, bool]]) -> Reach:
    missed: dict[str, list[int]] = defaultdict(list)
    for path, one, ran in own:
        if not ran:
            missed[path].append(one.first)
    everywhere = [ran for _, _, ran in own]
    in_functions = [ran for _, one, ran in own if one.in_function]
    return Reach(len(own), sum(everywhere), any(in_functions or everywhere), dict(missed))
