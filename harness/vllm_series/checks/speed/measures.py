"""What is measured. Those of a workload are named as `vllm bench serve` names them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Measure:
    name: str
    unit: str
    more_is_better: bool = False

    def of(self, workload: str) -> "Measure":
        return Measure(f"{workload}: {self.name}", self.unit, self.more_is_better)

    def cost(self, value: float) -> float:
        """Turn a value into one of which less is better, or back again."""
        return 1 / value if self.more_is_better and value else value


TTFT = Measure("mean TTFT", "ms")
TPOT = Measure("mean TPOT", "ms")
THROUGHPUT = Measure("output token throughput", "tok/s", more_is_better=True)

START_UP = Measure("start-up time", "s")
PEAK_MEMORY = Measure("peak memory", "MiB")
# What the server would hold after this many more requests, if it went on growing as it did.
FURTHER_REQUESTS = 1000
GROWTH = Measure(f"memory after {FURTHER_REQUESTS:,} more requests", "MiB")
CARD_MEMORY = Measure("GPU memory", "MiB")
KV_CACHE = Measure("GPU KV cache size", "tokens", more_is_better=True)
