"""Starting the servers whose replies are compared."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

from vllm_series.build import models
from vllm_series.build.runtime import Runtime
from vllm_series.checks.replies import probes
from vllm_series.checks.replies.asking import ProbeClient
from vllm_series.checks.replies.probes import ProbeRequest
from vllm_series.checks.replies.replies import Flat
from vllm_series.serving import server
from vllm_series.system import slots

_AT_ONCE = 40


class Baseline(Struct):
    """What the release can be asked, and what it answers."""

    # How many of the probe file's optional features its server had.
    features: int
    questions: list[ProbeRequest]
    replies: dict[str, Flat]
    controls: dict[str, Flat]
    # The probes that fit none of its routes, and its request fields that no probe tests.
    lacking: list[str]
    unprobed: list[str]


@dataclass(frozen=True)
class ApiServers:
    model: Path
    # The pin's and the user's arguments.
    args: Sequence[str]
    logs: Path
    pooling: bool

    @contextmanager
    def _asker(self, runtime: Runtime, features: int, name: str) -> Iterator[ProbeClient]:
        data = probes.load()
        args = [*self.args, *data.server_args]
        args += [word for feature in data.optional[:features] for word in feature.args]
        # In any other dtype, what else is in the batch can change a reply.
        at_once = _AT_ONCE if runtime.dtype(args) == "float32" else 1
        # From Ampere on, Triton would otherwise multiply float32 with 10 bits of precision.
        exact = {"TRITON_F32_DEFAULT": "ieee"} if runtime.on_gpu else {}
        with (
            slots.take(runtime.slots),
            server.start(runtime, self.model, args, self.logs / f"{name}.log", exact) as running,
        ):
            yield ProbeClient(running, at_once)

    def _baseline_with(self, release: Runtime, features: int) -> Baseline:
        with self._asker(release, features, f"unpatched-{features}") as client:
            schema = client.schema(pooling=self.pooling)
            asked = client.questions(schema, models.end_token(self.model))
            found = Baseline(
                features,
                asked,
                client.answers(asked),
                client.controls(asked),
                [] if self.pooling else probes.lacking(schema),
                [] if self.pooling else probes.unprobed(schema),
            )
            # A server whose engine has died takes a moment to exit.
            if features and not client.server.healthy():
                raise server.ServerError("the server's engine died", client.server.log)
            return found

    def baseline(self, release: Runtime) -> Baseline:
        """Ask the release, with as many of the optional features as it survives.

        A pooling server has a use only for the first.
        """
        for features in range(1 if self.pooling else len(probes.load().optional), 0, -1):
            try:
                return self._baseline_with(release, features)
            except server.ServerError:
                continue
        return self._baseline_with(release, 0)

    def ask(self, runtime: Runtime, baseline: Baseline, name: str) -> dict[str, Flat]:
        """Ask another server just what the release was asked."""
        with self._asker(runtime, baseline.features, name) as client:
            return client.answers(baseline.questions)
