"""Starting the servers whose replies are compared."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from msgspec import Struct
from msgspec.structs import replace

from vllm_series.build import gpu, models
from vllm_series.build.runtime import Runtime
from vllm_series.checks.replies import probes
from vllm_series.checks.replies.asking import ProbeClient
from vllm_series.checks.replies.probes import ProbeRequest, Schema
from vllm_series.checks.replies.replies import Flat, differing
from vllm_series.serving import server
from vllm_series.system import files, slots

_AT_ONCE = 40
# Each probe that kills the release costs a start of its server.
_MOST_FATAL = 8
_FLOAT32 = "float32"
# The weights may take this much of a server's memory. The rest is for its KV cache and its work.
_SHARE_FOR_WEIGHTS = 0.8


class _EngineDiedError(server.ServerError):
    """The server started, and did not survive the probes."""


def _memory_of(runtime: Runtime) -> float:
    """Return the bytes that one server may take."""
    if cards := gpu.visible() if runtime.on_gpu else []:
        return runtime.card_share * cards[0].total_gib * files.GIB
    return float(psutil.virtual_memory().total)


class Baseline(Struct):
    """What the release can be asked, and what it answers."""

    # Those of the probe file's optional features that its server had.
    features: list[str]
    questions: list[ProbeRequest]
    replies: dict[str, Flat]
    controls: dict[str, Flat]
    # The probes that fit none of its routes, and its request fields that no probe tests.
    lacking: list[str] = []
    unprobed: list[str] = []
    # Whether its engine survives only one request at a time, and the probes that kill it even so.
    one_at_a_time: bool = False
    fatal: list[str] = []


@dataclass(frozen=True)
class ApiServers:
    model: Path
    # The pin's and the user's arguments.
    args: Sequence[str]
    logs: Path
    pooling: bool
    # Optional features to do without.
    without: Sequence[str] = ()

    @property
    def features(self) -> list[str]:
        """A pooling server has a use only for float32."""
        names = [one.feature for one in probes.load().optional if one.feature not in self.without]
        return [name for name in names if name == _FLOAT32 or not self.pooling]

    @contextmanager
    def _asker(
        self, runtime: Runtime, features: Sequence[str], name: str, *, singly: bool = False
    ) -> Iterator[ProbeClient]:
        data = probes.load()
        args = [*self.args, *data.server_args]
        args += [word for one in data.optional if one.feature in features for word in one.args]
        # In any other dtype, what else is in the batch can change a reply.
        at_once = _AT_ONCE if runtime.dtype(args) == "float32" and not singly else 1
        # From Ampere on, Triton would otherwise multiply float32 with 10 bits of precision.
        exact = {"TRITON_F32_DEFAULT": "ieee"} if runtime.on_gpu or runtime.acts_as_card else {}
        with (
            slots.take(runtime.slots),
            server.start(runtime, self.model, args, self.logs / f"{name}.log", exact) as running,
        ):
            yield ProbeClient(running, at_once)

    def _baseline_with(
        self, release: Runtime, features: list[str], asked: list[ProbeRequest] | None
    ) -> Baseline:
        with self._asker(release, features, f"unpatched-{len(features)}") as client:
            schema = client.schema(pooling=self.pooling)
            asked = asked or client.questions(schema, models.end_token(self.model))
            if answered := client.if_it_survives(asked):
                return self._with_gaps(Baseline(features, asked, *answered), schema)
            raise _EngineDiedError("the server's engine died", client.server.log)

    def _with_gaps(self, found: Baseline, schema: Schema) -> Baseline:
        if not self.pooling:
            found.lacking, found.unprobed = probes.lacking(schema), probes.unprobed(schema)
        return found

    def _baseline_singly(
        self, release: Runtime, features: list[str], asked: list[ProbeRequest] | None
    ) -> Baseline:
        """Ask one probe at a time, and leave out each that kills the engine."""
        found = Baseline(features, [], {}, {}, one_at_a_time=True)
        while True:
            name = f"unpatched-{len(features)}-singly-{len(found.fatal)}"
            with self._asker(release, features, name, singly=True) as client:
                schema = client.schema(pooling=self.pooling)
                asked = asked or client.questions(schema, models.end_token(self.model))
                for one in asked[len(found.questions) + len(found.fatal) :]:
                    if not (answered := client.if_it_survives([one])):
                        found.fatal.append(one.name)
                        break
                    found.questions.append(one)
                    found.replies |= answered[0]
                    found.controls |= answered[1]
                else:
                    return self._with_gaps(found, schema)
                if len(found.fatal) > _MOST_FATAL:
                    raise server.ServerError(
                        "the release's own engine keeps dying", client.server.log
                    )

    def _surviving(
        self, release: Runtime, features: list[str], asked: list[ProbeRequest] | None
    ) -> Baseline:
        """If a batch kills the engine, find the probes that do, and try a batch without those."""
        with suppress(_EngineDiedError):
            return self._baseline_with(release, features, asked)
        singly = self._baseline_singly(release, features, asked)
        if singly.fatal:
            with suppress(_EngineDiedError):
                found = self._baseline_with(release, features, singly.questions)
                return replace(found, fatal=singly.fatal)
        return singly

    def baseline(self, release: Runtime, asked: list[ProbeRequest] | None = None) -> Baseline:
        """Ask the release, with as many of the optional features as it survives.

        It is `asked` these questions, or else all that fit its routes.
        """
        features = [name for name in self.features if name not in release.testing.lacks]
        if models.bytes_in_float32(self.model) > _SHARE_FOR_WEIGHTS * _memory_of(release):
            features = [name for name in features if name != _FLOAT32]
        while features:
            with suppress(server.ServerError):
                return self._surviving(release, features, asked)
            features = features[:-1]
        return self._surviving(release, features, asked)

    def ask(
        self, runtime: Runtime, baseline: Baseline, name: str, alone: Collection[str] = ()
    ) -> dict[str, Flat]:
        """Ask another server just what the release was asked.

        A probe among `alone` that gets the baseline's reply is then asked again by itself.
        """
        with self._asker(runtime, baseline.features, name, singly=baseline.one_at_a_time) as client:
            found = client.answers(baseline.questions)
            # A probe of the prefix cache cannot be repeated on one server.
            for one in (q for q in baseline.questions if q.name in alone and not q.before):
                if not differing(baseline.replies[one.name], found[one.name]):
                    found |= client.answers([one])
            return found
