"""One start of the unpatched and the patched server, and the rounds that they then run."""

import os
import statistics
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import psutil

from vllm_series.build import gpu
from vllm_series.build.runtime import Runtime
from vllm_series.checks.speed import client, measures
from vllm_series.checks.speed.configs import ServerConfig
from vllm_series.checks.speed.measures import Measure
from vllm_series.checks.speed.stats import Rounds
from vllm_series.checks.speed.workloads import Workload
from vllm_series.serving import server
from vllm_series.system import files, memory, process
from vllm_series.system.errors import SeriesError
from vllm_series.system.turns import in_turns

# The workloads are gone through this many times, and memory is read after each.
_PASSES = 3
# These are known as soon as the server is up.
_NEED_NO_REQUEST = {measures.START_UP, measures.KV_CACHE}


@dataclass(frozen=True)
class Side:
    name: str
    runtime: Runtime
    args: Sequence[str] = ()


@dataclass
class _RunningServer:
    """A side's server for one start, and what has been read from it."""

    running: server.Server
    costs: dict[Measure, list[float]] = field(default_factory=lambda: defaultdict(list))
    tokens: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))

    @cached_property
    def processes(self) -> list[psutil.Process]:
        """Those that start warm are no descendants of ours, so they are known by their folder."""
        folder = str(self.running.log.parent.resolve())
        return [one for one in psutil.process_iter(["cwd"]) if one.info["cwd"] == folder]

    def confine(self) -> None:
        """Keep it to half of the cores, the same half for both. Cores differ in speed."""
        cores = sorted(os.sched_getaffinity(0))
        for member in self.processes:
            with suppress(psutil.Error, ProcessLookupError):
                for thread in member.threads():
                    os.sched_setaffinity(thread.id, cores[len(cores) // 2 :])

    def time_round(self, workload: Workload) -> client.TimedRound:
        found = client.time_round(self.running, workload, len(self.tokens[workload.name]))
        self.tokens[workload.name].append(found.tokens)
        return found

    def note(self, measure: Measure, value: float) -> None:
        self.costs[measure].append(measure.cost(value))


def _used_on_card() -> float:
    """Count only the card that a server gets, since others' work may be on the rest."""
    return 1024 * sum(card.total_gib - card.free_gib for card in gpu.visible()[:1])


@dataclass
class Trial:
    config: ServerConfig
    # The measures that still have no verdict. A workload that gives none of them is left out.
    wanted: Collection[Measure]
    # How long each server should spend on its rounds, in all.
    seconds: float
    logs: Path
    number: int
    _rounds: dict[str, int] = field(default_factory=dict)

    def side_by_side(self, unpatched: Side, patched: Side) -> dict[Measure, Rounds]:
        """Both start at the same moment, and then take turns round by round."""
        old, new = self._measure(self._in_order(unpatched, patched))[:: self._direction]
        self._require_same_work(old, new)
        return {m: list(zip(old.costs[m], new.costs[m], strict=True)) for m in self._read(old)}

    def one_by_one(self, unpatched: Side, patched: Side) -> dict[Measure, Rounds]:
        """For a device with room for one server. Rounds so far apart count as a single pair."""
        both = [self._measure([one])[0] for one in self._in_order(unpatched, patched)]
        old, new = both[:: self._direction]
        self._require_same_work(old, new)
        mean = statistics.mean
        return {m: [(mean(old.costs[m]), mean(new.costs[m]))] for m in self._read(old)}

    @property
    def _direction(self) -> int:
        return 1 if self.number % 2 else -1

    def _in_order(self, *sides: Side) -> Sequence[Side]:
        return sides[:: self._direction]

    def _read(self, started: _RunningServer) -> list[Measure]:
        return [measure for measure in self.wanted if measure in started.costs]

    @property
    def _workloads(self) -> list[Workload]:
        for_memory = (set(self.config.per_start) - _NEED_NO_REQUEST) & set(self.wanted)
        return [
            workload
            for workload in self.config.workloads
            if for_memory or any(measure in self.wanted for measure in workload.named_measures)
        ]

    def _start(self, stack: ExitStack, side: Side) -> _RunningServer:
        log = self.logs / f"{self.config.name}-{side.name}-{self.number}" / "server.log"
        args = [*self.config.args, *side.args]
        began = time.perf_counter()
        running = stack.enter_context(server.start(side.runtime, self.config.model, args, log))
        started = _RunningServer(running)
        started.note(measures.START_UP, time.perf_counter() - began)
        if not side.runtime.on_gpu:
            started.confine()
        return started

    def _measure(self, sides: Sequence[Side]) -> list[_RunningServer]:
        on_card = measures.CARD_MEMORY in self.wanted
        used_before = _used_on_card() if on_card else 0
        with ExitStack() as stack:
            servers = process.in_parallel(partial(self._start, stack), sides, len(sides))
            self._run_rounds(servers)
            for started in servers:
                started.note(measures.PEAK_MEMORY, memory.peak(started.processes) / files.MIB)
                if on_card:
                    started.note(measures.CARD_MEMORY, _used_on_card() - used_before)
                if measures.KV_CACHE in self.wanted:
                    started.note(measures.KV_CACHE, client.kv_cache_tokens(started.running))
        return servers

    def _run_rounds(self, servers: Sequence[_RunningServer]) -> None:
        if not (workloads := self._workloads):
            return
        for workload in workloads:
            # The first round pays for whatever is set up on first use. The second gives the pace.
            warm = in_turns([partial(started.time_round, workload) for started in servers], 1)
            pace = statistics.mean(rounds[0].seconds for rounds in warm)
            pairs = round(self.seconds / len(workloads) / _PASSES / pace / 2)
            self._rounds.setdefault(workload.name, 2 * max(pairs, 1))
        for _ in range(_PASSES):
            self._one_pass(servers, workloads)

    def _one_pass(self, servers: Sequence[_RunningServer], workloads: Sequence[Workload]) -> None:
        before = [memory.resident(started.processes) for started in servers]
        for workload in workloads:
            samplers = [partial(started.time_round, workload) for started in servers]
            timed = in_turns(samplers, self._rounds[workload.name], warm_up=False)
            for started, rounds in zip(servers, timed, strict=True):
                for measure in workload.named_measures:
                    started.costs[measure] += [found.costs[measure] for found in rounds]
        requests = sum(self._rounds[workload.name] * workload.streams for workload in workloads)
        for started, held in zip(servers, before, strict=True):
            now = memory.resident(started.processes)
            growth = max(now - held, 0) / requests * measures.FURTHER_REQUESTS
            started.note(measures.GROWTH, (now + growth) / files.MIB)

    @staticmethod
    def _require_same_work(unpatched: _RunningServer, patched: _RunningServer) -> None:
        for name, counts in unpatched.tokens.items():
            if counts != patched.tokens[name]:
                raise SeriesError(
                    f"the servers did different work, so their times do not compare: in {name!r} "
                    f"the release generated {sum(counts)} tokens, and the series "
                    f"{sum(patched.tokens[name])}",
                    "If the patched server has a limit on output tokens, raise it for this run.",
                )
