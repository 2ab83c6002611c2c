"""Starting the servers that the gate compares, and recording what each one answers."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from vllm_series.checks import saved, setting
from vllm_series.checks.accuracy import lm_eval, noise, probes
from vllm_series.checks.accuracy.named import Named
from vllm_series.checks.accuracy.plan import Plan
from vllm_series.checks.accuracy.probes import Batching, Reply
from vllm_series.checks.accuracy.samples import Scores
from vllm_series.checks.inputs import Inputs
from vllm_series.patchfiles import series
from vllm_series.pins.gate import Gate
from vllm_series.pins.project import Project
from vllm_series.runtime import environment, models, server
from vllm_series.runtime.runtime import Runtime
from vllm_series.runtime.warm.start import Pool
from vllm_series.system import files
from vllm_series.system.errors import SeriesError

# With this, a release that reports log probabilities from before sampling reports those after it.
_PROCESSED = ("--logprobs-mode", "processed_logprobs")


class Look(StrEnum):
    """Which probes a server is sent, and how."""

    NONE = "none"
    FIRST = "first"
    # All of the sampler's probes, with log probabilities from after sampling.
    CLOSER = "closer"
    # The first probes one at a time, which removes the noise of batches.
    ALONE = "alone"


class Observed(Struct):
    """What a server answered: one item for each time that it was asked."""

    replies: list[list[Reply]] = []
    scores: list[Scores] = []
    # If this was saved by an earlier run, when that was.
    reused: str = ""


@dataclass(frozen=True)
class Request:
    """A server's arguments, and what to ask it."""

    args: tuple[str, ...]
    look: Look
    scored: bool = False
    # The number of documents to score, if it is not the plan's.
    limit: int | None = None
    # Whether this is a second server of the release, for the noise between two starts.
    again: bool = False


@dataclass(frozen=True)
class Observer:
    project: Project
    plan: Plan
    gate: Gate
    logs: Path
    inputs: Inputs
    store: saved.Store
    traits: Sequence[str] = ()
    pool: Pool | None = None

    def probes(self, look: Look) -> Sequence[probes.Probe]:
        return probes.for_prompts(self.plan.prompts, closely=look is Look.CLOSER)

    @property
    def has_logprobs(self) -> bool:
        return probes.NO_LOGPROBS not in self.traits

    @property
    def can_score(self) -> bool:
        dataset = self.plan.dataset
        return self.has_logprobs or not (isinstance(dataset, Named) and dataset.found.by_likelihood)

    @cached_property
    def model(self) -> Path:
        """The folder that is served: the model's own, or a variant with the pin's penalty."""
        config = models.generation_config(self._original)
        has_own = config.get("repetition_penalty") not in (None, 1)
        if self.gate.repetition_penalty is None or has_own:
            return self._original
        config["repetition_penalty"] = self.gate.repetition_penalty
        return models.variant(self._original, self.inputs.folder / f"for-{self.logs.name}", config)

    @cached_property
    def _original(self) -> Path:
        return self.inputs.model(self.plan.model)

    @cached_property
    def eval_env(self) -> Path:
        return environment.ensure(self.project.pin, "eval")

    @cached_property
    def key(self) -> str:
        """A key for all that decides what a server answers, apart from its tree and setting."""
        asked = (self.plan.prompts, self.plan.dataset.identity, self.plan.file, self.traits)
        return files.digest(
            self._original.parent.name,
            repr(models.generation_config(self.model)),
            setting.packages(self.inputs, "lm_eval", environment.package_folders(self.eval_env)),
            repr(asked),
        )

    def _args(self, runtime: Runtime, request: Request) -> list[str]:
        if self.plan.file:
            args = [*self.plan.file.server_args, *request.args]
        else:
            context = min(lm_eval.CONTEXT, models.context_length(self.model) or lm_eval.CONTEXT)
            args = ["--max-model-len", str(context), *request.args]
        if request.look is Look.CLOSER and can_report_after_sampling(runtime):
            args += _PROCESSED
        return args

    def _folder(self, request: Request, side: str) -> Path:
        parts = [side]
        if request.again:
            parts.append("again")
        if request.look in (Look.CLOSER, Look.ALONE):
            parts.append(request.look)
        if request.limit:
            parts.append(str(request.limit))
        if words := shlex.join(request.args):
            parts += [series.slug(words)[:40], files.digest(words)[:4]]
        return self.logs / "-".join(parts)

    def _score(self, running: server.Server, request: Request, folder: Path) -> Scores:
        dataset = self.plan.dataset
        if request.limit:
            dataset = dataset.with_limit(request.limit)
        return lm_eval.evaluate(
            self.eval_env,
            running,
            dataset,
            folder,
            regrouped=request.again,
            python=self._eval_python(),
            prefix_token=models.prefix_token(self.model),
        )

    def _eval_python(self) -> str:
        python = str(self.eval_env / "bin" / "python")
        if self.pool is None:
            return python
        variables = lm_eval.variables(self.eval_env, self.plan.dataset)
        return self.pool.python(python, self.project.pin.environment("eval").preload, variables)

    def run(
        self,
        runtime: Runtime,
        request: Request,
        side: str,
        *,
        twice: bool = False,
        plain: bool = False,
    ) -> Observed:
        """Start one server and ask it. `twice` sends the probes a second time, in other batches.

        `plain` starts it exactly as a user does, with no library imported beforehand.
        """
        folder = self._folder(request, side)
        if self.plan.file:
            runtime = runtime.with_variables(self.plan.file.variables)
        if self.pool and not plain:
            runtime = self.pool.runtime(runtime)
        found = Observed()
        args = self._args(runtime, request)
        with server.start(runtime, self.model, args, folder / "server.log") as running:
            for batching in _batchings(request, twice=twice):
                asked = self.probes(request.look)
                found.replies.append(probes.ask(running, asked, self.traits, batching))
            if request.scored:
                found.scores.append(self._score(running, request, folder))
        return found

    def is_noisy(self, runtime: Runtime, request: Request, release: Observed) -> bool:
        """Whether rounding alone can change this server's answers, given its first look."""
        if not self.has_logprobs:
            return runtime.dtype(self._args(runtime, request)) != "float32"
        return not noise.measure(self.probes(Look.FIRST), release.replies).is_slight

    def release(self, runtime: Runtime, request: Request) -> Observed:
        """Observe the unpatched release, which is asked twice so that its own noise shows."""

        def observe() -> Observed:
            found = self.run(runtime, request, "unpatched", twice=not request.again)
            self._require_usable(request, found)
            return found

        def is_repeatable(found: Observed) -> bool:
            """A noisy run may be an unlucky one, and later runs must not all inherit its luck."""
            return request.look is Look.FIRST and not self.is_noisy(runtime, request, found)

        common = setting.key(self.inputs, self.project.pin, runtime)
        key = files.digest(common, self.key, repr(request))
        found, date = self.store.get(
            "unpatched-outputs", key, Observed, observe, worth_keeping=is_repeatable
        )
        found.reused = date
        return found

    def _require_usable(self, request: Request, found: Observed) -> None:
        """A prompt that the release refuses compares nothing, so it must not count as the same."""
        for replies in found.replies:
            for probe, reply in zip(self.probes(request.look), replies, strict=True):
                if reply.error and not probe.prompt.optional:
                    raise SeriesError(
                        f"the unpatched release refuses {probe.where}: {reply.error}",
                        "Correct that prompt, or the server's arguments.",
                    )
            listed = any(token.top for reply in replies for token in reply.tokens)
            if self.has_logprobs and not listed:
                raise SeriesError("the unpatched release returned no log probabilities")


def can_report_after_sampling(runtime: Runtime) -> bool:
    """Whether a tree has the flag that makes its log probabilities show the sampler's work."""
    sources = files.files_under(Path(runtime.tree), ["vllm/engine/arg_utils.py"])
    return any(_PROCESSED[0].encode() in path.read_bytes() for path in sources)


def _batchings(request: Request, *, twice: bool) -> list[Batching]:
    if request.look is Look.NONE:
        return []
    if request.look is Look.ALONE:
        return [Batching.ALONE, Batching.ALONE] if twice else [Batching.ALONE]
    if request.again:
        return [Batching.REGROUPED]
    return [Batching.TOGETHER, Batching.REGROUPED] if twice else [Batching.TOGETHER]
