"""What a series costs, or saves, in a running vLLM."""

import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import httpx

from vllm_series.checkout import apply
from vllm_series.commands.bench.measure import Timing, timed
from vllm_series.pins.project import Project
from vllm_series.runtime import backends, models, server
from vllm_series.runtime.runtime import Runtime
from vllm_series.system import process
from vllm_series.system.turns import in_turns

_SEQUENCES = 16
_TOKENS = 8
# Many short rounds: a machine's speed drifts less within a pair of them than within long ones.
_ROUNDS = 40
_SCRIPT_ROUNDS = 5


def _both(project: Project) -> tuple[Runtime, Runtime]:
    checkout = apply.current(project)
    patched = backends.build(project.pin, checkout.git, None)
    return patched, backends.build(project.pin, apply.unpatched(checkout), patched.choice)


def script(name: str, project: Project, scratch: Path) -> list[Timing]:
    """Run one of the pin's scripts on both trees. It is given a model with sampling defaults."""
    path = project.pin.folder / project.pin.config.bench.scripts[name]
    sampling = project.defaults.bench.sampling
    model = models.variant(models.fetch(project.model), scratch / "model", sampling)

    def sample(built: Runtime) -> dict[str, float]:
        output = process.run([built.python, path, model], cwd=scratch, env=built.test_environ())
        return dict(json.loads(output.stdout.splitlines()[-1]))

    ours, theirs = in_turns([partial(sample, built) for built in _both(project)], _SCRIPT_ROUNDS)
    return [
        Timing(f"{what} / unpatched", [s[what] for s in ours], [s[what] for s in theirs])
        for what in ours[0]
    ]


def defaults(project: Project, scratch: Path) -> list[Timing]:
    known = "defaults" in project.pin.config.bench.scripts
    return script("defaults", project, scratch) if known else []


def requests(project: Project, scratch: Path) -> list[Timing]:
    """Time decoding with sampling parameters and without, and requests with limits and without."""
    patched, unpatched = _both(project)
    model = models.variant(models.fetch(project.model), scratch / "model", {})
    sampling = project.defaults.bench.sampling
    limits = project.pin.config.bench.limits
    with ExitStack() as stack:
        client = stack.enter_context(httpx.Client(timeout=600, trust_env=False))

        def start(name: str, built: Runtime, args: Sequence[str] = ()) -> server.Server:
            args = ["--max-model-len=512", f"--max-num-seqs={_SEQUENCES}", *args]
            return stack.enter_context(server.start(built, model, args, scratch / f"{name}.log"))

        def send(running: server.Server, **fields: object) -> httpx.Response:
            body = {"model": running.model, "ignore_eos": True, **fields}
            return client.post(f"{running.url}/v1/completions", json=body).raise_for_status()

        def decoding(running: server.Server, **fields: object) -> Callable[[], float]:
            prompts = [[1000 + n] for n in range(_SEQUENCES)]
            return timed(partial(send, running, prompt=prompts, max_tokens=_TOKENS, **fields))

        def one_token(running: server.Server) -> Callable[[], float]:
            return timed(lambda: [send(running, prompt=[1000], max_tokens=1) for _ in range(4)])

        ours = start("patched", patched)
        theirs = start("unpatched", unpatched)
        samplers = [decoding(ours, **sampling), decoding(ours), decoding(theirs), decoding(theirs)]
        with_ours, plain_ours, plain, again, with_theirs = in_turns(
            [*samplers, decoding(theirs, **sampling)], _ROUNDS
        )
        what = f"decoding {_SEQUENCES} sequences with the sampling parameters / with none"
        found = [
            Timing(f"{what}, patched", with_ours, plain_ours, "at most 1.1"),
            Timing(f"{what}, unpatched", with_theirs, plain),
            Timing("decoding with none, patched / unpatched", plain_ours, plain),
            Timing("the noise: decoding with none, unpatched / itself", again, plain),
        ]
        if limits:
            limited = start("limited", patched, limits)
            under, free = in_turns([one_token(limited), one_token(ours)], 2 * _ROUNDS)
            found.append(Timing("four requests under limits / with none", under, free, "1"))
    return found
