"""Recording which of each patch's functions and statements run, and in which step.

Instrumented bytecode sets bytes in one file. It has a byte for each changed function, then another
for each that says that a test which passed ran it, and then one for each new statement.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from vllm_series import injected
from vllm_series.build.runtime import Runtime
from vllm_series.engine import saved
from vllm_series.engine.report.results import Reach
from vllm_series.pysource import functions, source, statements
from vllm_series.pysource.statements import Statement
from vllm_series.system import files, process
from vllm_series.system.git import Git

# It names the folder in which a process records. injected/warm_parent.py knows it too.
VARIABLE = "SERIES_REACHED"
_FOLDER = "reached"


def hits_of(runtime: Runtime) -> tuple[str, int]:
    """Return the file in which a runtime records, if any, and the number of functions in it."""
    if not (folder := runtime.testing.variables.get(VARIABLE)):
        return "", 0
    return f"{folder}/hits", int(Path(folder, "functions").read_text())


def keep_only_passed(runtime: Runtime) -> None:
    """After pytest, forget the functions that only tests which did not pass have run."""
    hits, count = hits_of(runtime)
    if count:
        with Path(hits).open("r+b") as stream:
            stream.write(bytes(count))


@dataclass(frozen=True)
class ChangedFunction:
    path: str
    name: str
    # Where it is in the whole series; 0 for a module's own code. None if it cannot be instrumented.
    line: int | None
    patches: frozenset[int]


@dataclass(frozen=True)
class Coverage:
    """`tree` is a scratch tree that holds the last commit of `history`."""

    tree: Git
    base: str
    history: Sequence[str]
    # A key for the harness's own code. With none, nothing is saved.
    harness: str

    @property
    def _tip(self) -> str:
        return self.history[-1] if self.history else self.base

    def _changed_by(self, old: str, new: str) -> list[tuple[str, str]]:
        def find() -> list[tuple[str, str]]:
            paths = list(filter(source.in_package, self.tree.changed(old, new)))
            found = [
                (path, name)
                for path in paths
                for name in sorted(
                    functions.changed(self.tree.read(old, path), self.tree.read(new, path))
                )
            ]
            # Importing a module says little, so it counts only if the patch changes no function.
            return [pair for pair in found if pair[1] != functions.MODULE] or found

        if not self.harness:
            return find()
        key = files.digest(
            self.harness, self.tree("diff-tree", "-r", old, new, "--", source.PACKAGE)
        )
        kind = list[tuple[str, str]]
        return saved.Store().get("changed-functions", key, kind, find, worth_keeping=bool)[0]

    @cached_property
    def functions(self) -> list[ChangedFunction]:
        """Each function that a patch changes, unless a later patch takes it away."""
        patches: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
        pairs = zip([self.base, *self.history], self.history, strict=False)
        for number, (old, new) in enumerate(pairs, start=1):
            for path, name in self._changed_by(old, new):
                patches[path][name].add(number)
        found = []
        for path, names in patches.items():
            text = self.tree.read(self._tip, path)
            there = functions.by_name(source.parse(text))
            for name, numbers in names.items():
                if name in there:
                    line = None if statements.is_never_traced(there[name]) else there[name].lineno
                    found.append(ChangedFunction(path, name, line, frozenset(numbers)))
                elif name == functions.MODULE and text is not None:
                    found.append(ChangedFunction(path, name, 0, frozenset(numbers)))
        return found

    def patches_of(self, reached: Sequence[int]) -> set[int]:
        return {number for index in reached for number in self.functions[index].patches}

    @cached_property
    def _statements(self) -> dict[str, dict[Statement, int]]:
        """The new statements of each file, each with the place of its byte."""
        found: dict[str, dict[Statement, int]] = defaultdict(dict)
        place = 2 * len(self.functions)
        changed = self.tree.changed(self.base, self._tip, "--diff-filter=d")
        for path in filter(source.in_package, changed):
            added = source.changed_lines(self.tree, self.base, self._tip, path)[1]
            by_line: dict[int, int] = {}
            for one in statements.of(source.parse(self.tree.read(self._tip, path))):
                if not added.isdisjoint(one.lines):
                    found[path][one] = by_line.setdefault(one.first, place)
                    place += 1
        return dict(found)

    @cached_property
    def _size(self) -> int:
        places = (place for own in self._statements.values() for place in own.values())
        return max(places, default=2 * len(self.functions)) + 1

    def install(self, runtime: Runtime) -> None:
        """Write the changed files' bytecode."""
        self._compile(runtime, plain=False)

    def clear(self, runtime: Runtime) -> None:
        """Write plain bytecode, in place of any that an earlier run left to record."""
        self._compile(runtime, plain=True)

    @contextmanager
    def removed(self, runtime: Runtime) -> Iterator[None]:
        """Within the block the bytecode is plain, for timing and for torch.compile."""
        self.clear(runtime)
        try:
            yield
        finally:
            self.install(runtime)

    def _compile(self, runtime: Runtime, *, plain: bool) -> None:
        marks: dict[str, dict[str, dict[int, int]]] = {
            path: {"statements": {}, "functions": {}}
            for path in (*self._statements, *(one.path for one in self.functions))
        }
        if not plain:
            for path, own in self._statements.items():
                marks[path]["statements"] = {one.first: place for one, place in own.items()}
            for index, one in enumerate(self.functions):
                if one.line is not None:
                    marks[one.path]["functions"][one.line] = index
        job = [{"path": f"{runtime.tree}/{path}", **own} for path, own in marks.items()]
        # A kept tree can hold bytecode that an earlier series had instrumented.
        listing = self.tree.path / ".git" / "vllm-series-instrumented"
        earlier = listing.read_text().splitlines() if listing.exists() else []
        stale = [f"{runtime.tree}/{path}" for path in earlier if path not in marks]
        files.write(listing, "\n".join(dict.fromkeys([*earlier, *marks])))
        settings = {"variable": VARIABLE, "size": self._size, "files": job, "stale": stale}
        text = msgspec.json.encode(settings | {"may_compile": runtime.on_gpu})
        script = injected.FOLDER / "instrument.py"
        process.run([runtime.python, script], env=runtime.test_environ(), stdin=text)
        files.write(listing, "\n".join(marks))

    def recording(self, runtime: Runtime, logs: Path) -> Runtime:
        """Return a copy whose processes record into a step's `logs`, which are saved with it."""
        files.write(logs / _FOLDER / "hits", bytes(self._size))
        files.write(logs / _FOLDER / "functions", str(len(self.functions)))
        return runtime.with_variables({VARIABLE: str(logs / _FOLDER)})

    @property
    def key(self) -> str:
        """A key for the layout of the file. Two series with the same tree can differ in it."""
        return files.digest(repr([(one.path, one.name) for one in self.functions]))

    def _authors(self, path: str) -> dict[int, str]:
        """Return the commit that last changed each line."""
        text = self.tree("blame", "--porcelain", f"{self.base}..{self._tip}", "--", path)
        headers = re.findall(r"(?m)^([0-9a-f]{40}) \d+ (\d+)", text)
        return {int(line): commit for commit, line in headers}

    def _statements_by_patch(
        self, records: Sequence[bytes]
    ) -> dict[int, list[tuple[str, int, bool]]]:
        numbers = {commit: number for number, commit in enumerate(self.history, start=1)}
        owned = defaultdict(list)
        blamed = process.in_parallel(self._authors, self._statements, process.cores())
        for (path, own), authors in zip(self._statements.items(), blamed, strict=True):
            for one, place in own.items():
                ran = any(record[place] for record in records)
                for commit in {authors.get(line, "") for line in one.lines} & numbers.keys():
                    owned[numbers[commit]].append((path, one.first, ran))
        return owned

    def by_patch(self, logs: Mapping[str, Path]) -> dict[int, Reach]:
        """Add up what was recorded, for each patch. `logs` has each step's folder, by its name."""
        records = {
            name: [path.read_bytes() for path in folder.glob(f"**/{_FOLDER}/hits")]
            for name, folder in logs.items()
        }
        count = len(self.functions)
        steps = [
            [name for name, own in records.items() if any(r[n] or r[count + n] for r in own)]
            for n in range(count)
        ]
        owned = self._statements_by_patch([record for own in records.values() for record in own])
        found = {}
        for number in range(1, len(self.history) + 1):
            own = [
                (one, by)
                for one, by in zip(self.functions, steps, strict=True)
                if number in one.patches
            ]
            if not own:
                continue
            missed = defaultdict(list)
            for path, line, ran in owned[number]:
                if not ran:
                    missed[path].append(line)
            ran_by = [name for name in records if any(name in by for _, by in own)]
            found[number] = Reach(
                statements=len(owned[number]),
                executed=sum(ran for _, _, ran in owned[number]),
                reached=bool(ran_by),
                missed=dict(missed),
                functions=len(own),
                missed_functions=[f"{one.path}: {one.name}" for one, by in own if not by],
                ran_by=ran_by,
            )
        return found
