"""Starting both servers again and again, until every measure has a verdict or the time is up."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from vllm_series.checks.perf import stats
from vllm_series.checks.perf.limits import Limit
from vllm_series.checks.perf.measures import Measure
from vllm_series.checks.perf.stages import Stage
from vllm_series.checks.perf.stats import CostRatio, Rounds
from vllm_series.pins.perf import AcceptedCost, Gain
from vllm_series.report.results import Measured, Status

# These are made however long they take, since one start gives no interval.
FEWEST_STARTS = 2

# Starts a stage's servers for the nth time, and returns the measures that are asked for.
Visiting = Callable[[Stage, Sequence[Measure], int], Mapping[Measure, Rounds]]


@dataclass
class Contest:
    limits: Mapping[Measure, Limit]
    # For each measure, the rounds of each start.
    starts: dict[Measure, list[Rounds]] = field(default_factory=dict)

    def _estimate(self, measure: Measure) -> CostRatio:
        return stats.estimate(self.starts[measure], len(self.limits))

    def verdict(self, measure: Measure) -> Status:
        if measure not in self.starts:
            return Status.NOT_RUN
        return self._estimate(measure).verdict(self.limits[measure].cost)

    def play(
        self,
        stages: Sequence[Stage],
        visit: Visiting,
        seconds: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """Stop at the first failure. Begin no further start that would end after `seconds`."""
        deadline = clock() + seconds
        took: dict[str, list[float]] = {stage.name: [] for stage in stages}

        def is_in_time(stage: Stage) -> bool:
            times = took[stage.name]
            return len(times) < FEWEST_STARTS or clock() + times[-1] <= deadline

        def turn(stage: Stage) -> tuple[int, float]:
            """After the first starts the time is shared equally, so short starts come oftener."""
            times = took[stage.name]
            return min(len(times), FEWEST_STARTS), sum(times[FEWEST_STARTS:])

        while waiting := [stage for stage in stages if self._open(stage) and is_in_time(stage)]:
            stage = min(waiting, key=turn)
            wanted = self._open(stage)
            began = clock()
            for measure, rounds in visit(stage, wanted, len(took[stage.name]) + 1).items():
                self.starts.setdefault(measure, []).append(rounds)
            took[stage.name].append(clock() - began)
            if Status.FAILED in map(self.verdict, wanted):
                return

    def _open(self, stage: Stage) -> list[Measure]:
        """Return the stage's measures that have no verdict yet."""
        decided = (Status.PASSED, Status.FAILED)
        return [m for m in stage.measures if m in self.limits and self.verdict(m) not in decided]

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
