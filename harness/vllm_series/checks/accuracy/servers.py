"""Starting the servers that the gate compares, and recording what each one answers."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from vllm_series.build import environment, models
from vllm_series.build.runtime import Runtime
from vllm_series.checks.accuracy import completions, gsm8k, lm_eval, noise, tasks
from vllm_series.checks.accuracy.completions import Batching, Reply
from vllm_series.checks.accuracy.named import Named
from vllm_series.checks.accuracy.plan import Plan
from vllm_series.checks.accuracy.samples import Scores
from vllm_series.engine import cache_key, saved
from vllm_series.engine.inputs import Inputs
from vllm_series.pins.gate import Gate
from vllm_series.pins.project import Project
from vllm_series.series import patch_files
from vllm_series.serving import server
from vllm_series.serving.warm import Pool
from vllm_series.system import files
from vllm_series.system.errors import SeriesError

# With this, a release that reports log probabilities from before sampling reports those after it.
_PROCESSED = ("--logprobs-mode", "processed_logprobs")


class RequestSet(StrEnum):
    """Which requests a server is sent, and how."""

    NONE = "none"
    STANDARD = "standard"
    # All of the sampler's requests, with log probabilities from after sampling.
    SAMPLER_IN_DEPTH = "sampler"
    # The standard requests one at a time, which removes the noise of batches.
    UNBATCHED = "unbatched"


class Responses(Struct):
    """What a server answered: one item for each time that it was asked."""

    replies: list[list[Reply]] = []
    scores: list[Scores] = []
    # If this was saved by an earlier run, when that was.
    reused: str = ""


@dataclass(frozen=True)
class ServerJob:
    """A server's arguments, and what to ask it."""

    args: tuple[str, ...]
    request_set: RequestSet
    scored: bool = False
    # The number of documents to score, if it is not the plan's.
    limit: int | None = None
    # Whether this is a second server of the release, for the noise between two starts.
    again: bool = False


@dataclass(frozen=True)
class GateServers:
    project: Project
    plan: Plan
    gate: Gate
    logs: Path
    inputs: Inputs
    store: saved.Store
    traits: Sequence[str]
    pool: Pool

    def prepare(self) -> str:
        """Download the model and install lm_eval now, so that no two threads do. Return the key."""
        return self.key

    def requests(self, request_set: RequestSet) -> Sequence[completions.CompletionRequest]:
        return completions.for_prompts(
            self.plan.prompts, closely=request_set is RequestSet.SAMPLER_IN_DEPTH
        )

    @property
    def has_logprobs(self) -> bool:
        return completions.NO_LOGPROBS not in self.traits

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
            cache_key.packages(self.inputs, "lm_eval", environment.package_folders(self.eval_env)),
            repr(asked),
        )

    def _args(self, runtime: Runtime, job: ServerJob) -> list[str]:
        if self.plan.file:
            args = [*self.plan.file.server_args, *job.args]
        else:
            args = ["--max-model-len", str(self.plan.context(self.model)), *job.args]
        if job.request_set is RequestSet.SAMPLER_IN_DEPTH and can_report_after_sampling(runtime):
            args += _PROCESSED
        return args

    def _folder(self, job: ServerJob, side: str) -> Path:
        parts = [side]
        if job.again:
            parts.append("again")
        if job.request_set in (RequestSet.SAMPLER_IN_DEPTH, RequestSet.UNBATCHED):
            parts.append(job.request_set)
        if job.limit:
            parts.append(str(job.limit))
        if words := shlex.join(job.args):
            parts += [patch_files.slug(words)[:40], files.digest(words)[:4]]
        return self.logs / "-".join(parts)

    def _score(self, running: server.Server, job: ServerJob, folder: Path) -> Scores:
        dataset = self.plan.dataset
        if isinstance(dataset, gsm8k.Questions):
            return gsm8k.score(running, dataset)
        if job.limit:
            dataset = dataset.with_limit(job.limit)
        return lm_eval.evaluate(
            self.eval_env,
            self._eval_python(dataset),
            running,
            dataset,
            folder,
            regrouped=job.again,
            prefix_token=models.prefix_token(self.model),
        )

    def _eval_python(self, dataset: tasks.Dataset | Named) -> str:
        python = str(self.eval_env / "bin" / "python")
        variables = lm_eval.variables(self.eval_env, dataset)
        return self.pool.python(python, self.project.pin.environment("eval").preload, variables)

    def run(
        self,
        runtime: Runtime,
        job: ServerJob,
        side: str,
        *,
        twice: bool = False,
        plain: bool = False,
    ) -> Responses:
        """Start one server and ask it. `twice` sends the requests a second time, in other batches.

        `plain` starts it exactly as a user does, with no library imported beforehand.
        """
        folder = self._folder(job, side)
        if self.plan.file:
            runtime = runtime.with_variables(self.plan.file.variables)
        if not plain:
            runtime = self.pool.runtime(runtime)
        found = Responses()
        args = self._args(runtime, job)
        wait = self.plan.file.start_seconds if self.plan.file else 0
        with server.start(runtime, self.model, args, folder / "server.log", wait=wait) as running:
            for batching in _batchings(job, twice=twice):
                asked = self.requests(job.request_set)
                found.replies.append(completions.ask(running, asked, self.traits, batching))
            if job.scored:
                found.scores.append(self._score(running, job, folder))
        return found

    def is_noisy(self, runtime: Runtime, job: ServerJob, release: Responses) -> bool:
        """Whether rounding alone can change this server's answers, given its first replies."""
        if not self.has_logprobs:
            return runtime.dtype(self._args(runtime, job)) != "float32"
        return not noise.measure(self.requests(RequestSet.STANDARD), release.replies).is_slight

    def release(self, runtime: Runtime, job: ServerJob) -> Responses:
        """Observe the unpatched release, which is asked twice so that its own noise shows."""

        def observe() -> Responses:
            found = self.run(runtime, job, "unpatched", twice=not job.again)
            self._require_usable(job, found)
            return found

        def is_repeatable(found: Responses) -> bool:
            """A noisy run may be an unlucky one, and later runs must not all inherit its luck."""
            return job.request_set is RequestSet.STANDARD and not self.is_noisy(runtime, job, found)

        common = cache_key.key(self.inputs, self.project.pin, runtime)
        key = files.digest(common, self.key, repr(job))
        found, date = self.store.get(
            "unpatched-outputs", key, Responses, observe, worth_keeping=is_repeatable
        )
        found.reused = date
        return found

    def _require_usable(self, job: ServerJob, found: Responses) -> None:
        """A prompt that the release refuses compares nothing, so it must not count as the same."""
        for replies in found.replies:
            for request, reply in zip(self.requests(job.request_set), replies, strict=True):
                if reply.error and not request.prompt.optional:
                    raise SeriesError(
                        f"the unpatched release refuses {request.where}: {reply.error}",
                        "Correct that prompt, or the server's arguments.",
                    )
            listed = any(token.top for reply in replies for token in reply.tokens)
            if self.has_logprobs and not listed:
                raise SeriesError("the unpatched release returned no log probabilities")


def can_report_after_sampling(runtime: Runtime) -> bool:
    """Whether a tree has the flag that makes its log probabilities show the sampler's work."""
    sources = files.files_under(Path(runtime.tree), ["vllm/engine/arg_utils.py"])
    return any(_PROCESSED[0].encode() in path.read_bytes() for path in sources)


def _batchings(job: ServerJob, *, twice: bool) -> list[Batching]:
    if job.request_set is RequestSet.NONE:
        return []
    if job.request_set is RequestSet.UNBATCHED:
        return [Batching.ALONE, Batching.ALONE] if twice else [Batching.ALONE]
    if job.again:
        return [Batching.REGROUPED]
    return [Batching.TOGETHER, Batching.REGROUPED] if twice else [Batching.TOGETHER]
