"""What the harness hands to the live tests' processes."""

import msgspec

from vllm_series.build.runtime import Runtime
from vllm_series.pins.pin import Live

VARIABLE = "SERIES_LIVE_TARGET"


class Target(msgspec.Struct, frozen=True):
    """What the live tests are pointed at; they find it as JSON in `VARIABLE`."""

    runtime: Runtime
    live: Live
    model: str
    logs: str
    # The folder of each of the pin's further models, as it was hashed.
    models: dict[str, str] = {}
