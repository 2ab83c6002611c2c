"""Going down each patch's own ranking of the test files, until enough tests have run its code.

Only tests are counted, never seconds, so a busy machine gives the same verdict. The patches take
turns, so each has its best file before any has its second. A file runs once, for all of them.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from queue import SimpleQueue

from vllm_series.checks.upstream.choice import Chosen
from vllm_series.engine.report.results import Case, Status, failures
from vllm_series.pins.defaults import EachPatch, Sampling
from vllm_series.system import console, process
from vllm_series.testing.comparison import Judged, compare
from vllm_series.testing.results import Result
from vllm_series.testing.worker import Job, Worker


@dataclass(frozen=True)
class Tried:
    cases: list[Case]
    # The files that were ranked too low to run, each with why it was ranked at all.
    left_out: dict[str, str]

    @property
    def summary(self) -> str:
        counts = Counter(case.outcome for case in self.cases)
        parts = [f"{counts[Status.PASSED]} passed", f"{counts[Status.FAILED]} broken"]
        if counts[Status.SKIPPED]:
            parts.append(f"{counts[Status.SKIPPED]} cannot run here")
        return ", ".join(parts)


@dataclass
class Search:
    # By the number of the patch.
    rankings: Mapping[int, Sequence[Chosen]]
    # With None, every test of every ranked file is run.
    sampling: Sampling | None
    limits: Callable[[int], EachPatch]
    per_test: float
    leave_out: Sequence[str]
    # Whether a test ran the code of a patch.
    reaches: Callable[[Result, int], bool]
    by_file: dict[str, list[Judged]] = field(default_factory=dict)

    def _has_enough(self, patch: int, depth: int) -> bool:
        own = [self.by_file[one.path] for one in self.rankings[patch][:depth]]
        if depth >= len(self.rankings[patch]) or self.sampling is None:
            return depth >= len(self.rankings[patch])
        reaching = [[one for one in file if self.reaches(one.result, patch)] for file in own]
        if any(one.case.outcome == Status.FAILED for file in reaching for one in file):
            return True
        counts = [n for file in reaching if (n := sum(one.result.passed for one in file))]
        limits = self.limits(patch)
        is_well_tested = len(counts) >= limits.fewest_files and sum(counts) >= limits.tests
        return is_well_tested or len(counts) >= limits.files or depth >= limits.most_files

    def _job(self, path: str) -> Job:
        chosen = (
            one
            for patch, own in self.rankings.items()
            for one in own[: self.limits(patch).most_files]
            if one.path == path
        )
        names = sorted({name for one in chosen for name in one.names})
        return Job(path, (), self.leave_out, self.sampling, names, self.per_test)

    def run(self, workers: Sequence[Worker], release: Worker) -> Tried:
        idle: SimpleQueue[Worker] = SimpleQueue()
        for worker in workers:
            idle.put(worker)

        def run_file(path: str) -> list[Judged]:
            worker = idle.get()
            try:
                judged = compare(self._job(path), worker, release)
            finally:
                idle.put(worker)
            if broken := failures(one.case for one in judged):
                console.say(f"FAILED so far: {console.some([case.id for case in broken], 2)}")
            return judged

        wanting = list(self.rankings)
        depth = 0
        while wanting := [patch for patch in wanting if not self._has_enough(patch, depth)]:
            paths = dict.fromkeys(self.rankings[patch][depth].path for patch in wanting)
            new = [path for path in paths if path not in self.by_file]
            self.by_file |= zip(new, process.in_parallel(run_file, new, len(workers)), strict=True)
            depth += 1
        return Tried(
            [one.case for file in self.by_file.values() for one in file],
            {
                one.path: one.reason
                for ranking in self.rankings.values()
                for one in ranking
                if one.path not in self.by_file
            },
        )
