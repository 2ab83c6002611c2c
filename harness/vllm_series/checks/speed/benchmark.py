"""Starting both servers again and again, until every measure has a verdict or the time is up."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from vllm_series.checks.speed import stats
from vllm_series.checks.speed.configs import ServerConfig
from vllm_series.checks.speed.limits import Limit
from vllm_series.checks.speed.measures import Measure
from vllm_series.checks.speed.result import Measured
from vllm_series.checks.speed.stats import CostRatio, Rounds
from vllm_series.engine.report.results import Status
from vllm_series.pins.perf import AcceptedCost, Gain

# These are made however long they take, since one start gives no interval.
FEWEST_STARTS = 2

# Starts a config's servers for the nth time, and returns the measures that are asked for.
RunTrial = Callable[[ServerConfig, Sequence[Measure], int], Mapping[Measure, Rounds]]


@dataclass
class Benchmark:
    limits: Mapping[Measure, Limit]
    # For each measure, the rounds of each start.
    starts: dict[Measure, list[Rounds]] = field(default_factory=dict)

    def _estimate(self, measure: Measure) -> CostRatio:
        return stats.estimate(self.starts[measure], len(self.limits))

    def verdict(self, measure: Measure) -> Status:
        if measure not in self.starts:
            return Status.NOT_RUN
        return self._estimate(measure).verdict(self.limits[measure].cost)

    def measure(
        self,
        configs: Sequence[ServerConfig],
        trial: RunTrial,
        seconds: float,
        clock: Callable[[], float] = time.monotonic,
        *,
        stop_at_failure: bool = True,
    ) -> None:
        """Begin no further start that would end after `seconds`."""
        deadline = clock() + seconds
        took: dict[str, list[float]] = {config.name: [] for config in configs}

        def is_in_time(config: ServerConfig) -> bool:
            times = took[config.name]
            return len(times) < FEWEST_STARTS or clock() + times[-1] <= deadline

        def turn(config: ServerConfig) -> tuple[int, float]:
            """After the first starts the time is shared equally, so short starts come oftener."""
            times = took[config.name]
            return min(len(times), FEWEST_STARTS), sum(times[FEWEST_STARTS:])

        while waiting := [
            config for config in configs if self._open(config) and is_in_time(config)
        ]:
            config = min(waiting, key=turn)
            wanted = self._open(config)
            began = clock()
            for measure, rounds in trial(config, wanted, len(took[config.name]) + 1).items():
                self.starts.setdefault(measure, []).append(rounds)
            took[config.name].append(clock() - began)
            if stop_at_failure and Status.FAILED in map(self.verdict, wanted):
                return

    def _open(self, config: ServerConfig) -> list[Measure]:
        """Return the config's measures that have no verdict yet."""
        decided = (Status.PASSED, Status.FAILED)
        return [m for m in config.measures if m in self.limits and self.verdict(m) not in decided]

    def result(self, measure: Measure) -> Measured:
        """Give the figures in the measure's own unit, in which more may be better."""
        found = self._estimate(measure)
        limit = self.limits[measure]
        unpatched, patched = measure.cost(found.unpatched), measure.cost(found.patched)
        low, high = sorted(map(measure.cost, found.bounds)) if found.bounds else (None, None)
        return Measured(
            name=measure.name,
            unit=measure.unit,
            more_is_better=measure.more_is_better,
            verdict=self.verdict(measure),
            unpatched=unpatched,
            patched=patched,
            ratio=patched / unpatched if unpatched else None,
            low=low,
            high=high,
            limit=measure.cost(limit.cost),
            starts=len(self.starts[measure]),
            rounds=sum(map(len, self.starts[measure])),
            is_gain=isinstance(limit.declared, Gain),
            accepted=limit.declared.why if isinstance(limit.declared, AcceptedCost) else "",
            patch=limit.declared.patch if limit.declared else "",
        )
