"""Starting the servers that the gate compares, and recording what each one answers."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from vllm_series.checks import saved
from vllm_series.checks.accuracy import lm_eval, probes
from vllm_series.checks.accuracy.lm_eval import Sample
from vllm_series.checks.accuracy.plan import Plan
from vllm_series.checks.accuracy.probes import Reply
from vllm_series.patchfiles import series
from vllm_series.pins.gate import Gate
from vllm_series.pins.project import Project
from vllm_series.runtime import environment, models, server
from vllm_series.runtime.runtime import Runtime
from vllm_series.runtime.warm.start import Pool
from vllm_series.system import files
from vllm_series.system.errors import SeriesError


class Observed(Struct):
    """What a server answered: one item for each time that it was asked."""

    replies: list[list[Reply]] = []
    samples: list[dict[str, Sample]] = []
    # If this was saved by an earlier run, when that was.
    reused: str = ""


@dataclass(frozen=True)
class Request:
    """A server's arguments, and whether to send it the probes and to run lm_eval on it."""

    args: tuple[str, ...]
    probed: bool
    scored: bool
    # Whether to start it exactly as a user does, with no library imported beforehand.
    plain: bool = False


@dataclass(frozen=True)
class Observer:
    project: Project
    plan: Plan
    gate: Gate
    logs: Path
    store: saved.Store
    traits: Sequence[str] = ()
    pool: Pool | None = None

    @cached_property
    def probes(self) -> Sequence[probes.Probe]:
        return probes.for_prompts(self.plan.prompts)

    @cached_property
    def model(self) -> Path:
        """The folder that is served: the model's own, or a variant with the pin's penalty."""
        original = models.fetch(self.plan.model)
        config = models.generation_config(original)
        has_own = config.get("repetition_penalty") not in (None, 1)
        if self.gate.repetition_penalty is None or has_own:
            return original
        config["repetition_penalty"] = self.gate.repetition_penalty
        return models.variant(original, self.project.work / "eval-model", config)

    @cached_property
    def eval_env(self) -> Path:
        return environment.ensure(self.project.pin, "eval")

    @cached_property
    def inputs(self) -> str:
        """A key for all that decides what a server answers, apart from its tree and runtime."""
        asked = (self.plan.prompts, self.plan.dataset.identity, self.traits)
        return files.digest(saved.model(self.model), saved.packages(self.eval_env), repr(asked))

    def run(
        self, runtime: Runtime, request: Request, name: str, regroupings: Sequence[bool] = (False,)
    ) -> Observed:
        """Start one server. Ask it once for each of `regroupings`; lm_eval runs for the first."""
        words = shlex.join(request.args)
        folder = self.logs / (
            f"{name}-{series.slug(words)[:40]}-{files.digest(words)[:4]}" if words else name
        )
        context = min(lm_eval.CONTEXT, models.context_length(self.model) or lm_eval.CONTEXT)
        args, found = ["--max-model-len", str(context), *request.args], Observed()
        python = str(self.eval_env / "bin" / "python")
        if self.pool and not request.plain:
            runtime = self.pool.runtime(runtime)
        if self.pool and request.scored:
            variables = lm_eval.variables(self.eval_env, self.plan.dataset)
            python = self.pool.python(
                python, self.project.pin.environment("eval").preload, variables
            )
        with server.start(runtime, self.model, args, folder / "server.log") as running:
            for regrouped in regroupings if request.probed else ():
                found.replies.append(
                    probes.ask(running, self.probes, self.traits, regrouped=regrouped)
                )
            if request.scored:
                dataset, regrouped = self.plan.dataset, regroupings[0]
                found.samples.append(
                    lm_eval.evaluate(
                        self.eval_env, running, dataset, folder, regrouped=regrouped, python=python
                    )
                )
        return found

    def release(self, runtime: Runtime, request: Request, *, again: bool = False) -> Observed:
        """Observe the unpatched release, which is asked twice so that its own noise shows.

        With `again` it is another server of the same, for the noise between two starts.
        """

        def observe() -> Observed:
            name = "unpatched-again" if again else "unpatched"
            found = self.run(runtime, request, name, [True] if again else [False, True])
            self._require_usable(found)
            return found

        key = files.digest(
            saved.setting(self.project.pin, runtime), self.inputs, repr((request, again))
        )
        found, date = self.store.get(
            "unpatched-outputs", key, Observed, observe, worth_keeping=bool
        )
        found.reused = date
        return found

    def _require_usable(self, found: Observed) -> None:
        """A prompt that the release refuses compares nothing, so it must not count as the same."""
        for replies in found.replies:
            for probe, reply in zip(self.probes, replies, strict=True):
                if reply.error and not probe.prompt.optional:
                    raise SeriesError(
                        f"the unpatched release refuses {probe.where}: {reply.error}",
                        "Correct that prompt, or the server's arguments.",
                    )
            listed = any(token.top for reply in replies for token in reply.tokens)
            if not listed and probes.NO_LOGPROBS not in self.traits:
                raise SeriesError("the unpatched release returned no log probabilities")
