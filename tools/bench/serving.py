"""What a series costs, or saves, in a running vLLM."""

import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import httpx

from tools.bench.measure import Timing, timed
from vllm_series.build import backends, models
from vllm_series.build.runtime import Runtime
from vllm_series.pins.project import Project
from vllm_series.series.checkout import apply
from vllm_series.serving import server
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
    path = project.pin.path(project.pin.config.bench.scripts[name])
    sampling = project.defaults.bench.sampling
    model = models.variant(models.fetch(project.model), scratch / "model", sampling)

    def sample(built: Runtime) -> dict[str, float]:
        output = process.run([built.python, path, model], cwd=scratch, env=built.test_environ())
        return dict(json.loads(output.stdout.splitlines()[-1]))

    of_patched, of_unpatched = in_turns(
        [partial(sample, built) for built in _both(project)], _SCRIPT_ROUNDS
    )
    return [
        Timing(
            f"{what} / unpatched", [s[what] for s in of_patched], [s[what] for s in of_unpatched]
        )
        for what in of_patched[0]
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

        of_patched = start("patched", patched)
        of_unpatched = start("unpatched", unpatched)
        samplers = [
            decoding(of_patched, **sampling),
            decoding(of_patched),
            decoding(of_unpatched),
            decoding(of_unpatched),
        ]
        sampling_patched, plain_patched, plain, again, sampling_unpatched = in_turns(
            [*samplers, decoding(of_unpatched, **sampling)], _ROUNDS
        )
        what = f"decoding {_SEQUENCES} sequences with the sampling parameters / with none"
        found = [
            Timing(f"{what}, patched", sampling_patched, plain_patched),
            Timing(f"{what}, unpatched", sampling_unpatched, plain),
            Timing("decoding with none, patched / unpatched", plain_patched, plain),
            Timing("the noise: decoding with none, unpatched / itself", again, plain),
        ]
        if limits:
            limited = start("limited", patched, limits)
            under, free = in_turns([one_token(limited), one_token(of_patched)], 2 * _ROUNDS)
            found.append(Timing("four requests under limits / with none", under, free))
    return found
