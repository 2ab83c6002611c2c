"""What the patches cost, or save, in a running vLLM."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import httpx

from vllm_series.checkout import apply
from vllm_series.commands.bench.measure import Comparison, in_turns, timed
from vllm_series.pins.project import Project
from vllm_series.runtime import backends, models, server
from vllm_series.runtime.runtime import Runtime
from vllm_series.system import process

_DEFAULTS = {"temperature": 0.7, "top_p": 0.8, "top_k": 20, "repetition_penalty": 1.1}
# With these in a request the server still resolves every default and limit, but samples plainly.
_NEUTRAL = {"temperature": 1, "top_p": 1, "top_k": -1, "repetition_penalty": 1}
_REQUESTS = 64
_AT_ONCE = 16
_ASK_FOR_DEFAULTS = """
import sys, timeit
from vllm import EngineArgs
config = EngineArgs(model=sys.argv[1], generation_config="auto").create_model_config()
assert config.get_diff_sampling_param()["top_k"] == 20
timer = timeit.Timer(config.get_diff_sampling_param)
calls = timer.autorange()[0]
print(*(seconds / calls for seconds in timer.repeat(7, calls)))
"""


def _both(project: Project) -> tuple[Runtime, Runtime]:
    checkout = apply.current(project)
    patched = backends.build(project.pin, checkout.git, None)
    return patched, backends.build(project.pin, apply.unpatched(checkout), None)


def defaults(project: Project, scratch: Path) -> list[Comparison]:
    model = models.variant(models.fetch(project.model), scratch / "model", _DEFAULTS)

    def sample(built: Runtime) -> list[float]:
        command = [built.python, "-c", _ASK_FOR_DEFAULTS, str(model)]
        output = process.run(command, cwd=scratch, env=built.test_environ()).stdout
        return [float(word) for word in output.splitlines()[-1].split()]

    patched, unpatched = map(sample, _both(project))
    return [
        Comparison("asking for the defaults / unpatched `auto`", patched, unpatched, "at most 0.01")
    ]


def requests(project: Project, scratch: Path) -> list[Comparison]:
    patched, unpatched = _both(project)
    model = models.variant(models.fetch(project.model), scratch / "model", _DEFAULTS)
    plugin = shutil.copytree(project.resource("tests/live/plugin"), scratch / "plugin")
    limited = {"PYTHONPATH": f"{patched.test_environ()['PYTHONPATH']}:{plugin}"}
    neutral = (
        [] if project.pin.config.accuracy.base_default == "vllm" else ["--generation-config=vllm"]
    )
    with ExitStack() as stack:
        client = stack.enter_context(httpx.Client(timeout=600, trust_env=False))

        def start(name: str, built: Runtime, args: list[str], **env: str) -> server.Server:
            args = ["--max-model-len=512", *args]
            return stack.enter_context(
                server.start(built, model, args, scratch / f"{name}.log", env)
            )

        def sampler(running: server.Server, **fields: object) -> Callable[[], float]:
            body = {"model": server.MODEL_NAME, "prompt": "Hello", "max_tokens": 1, **fields}

            def send(_: int) -> None:
                client.post(f"{running.url}/v1/completions", json=body).raise_for_status()

            batch = timed(lambda: process.in_parallel(send, range(_REQUESTS), _AT_ONCE))
            return lambda: batch() / _REQUESTS

        ours = start(
            "patched", patched, ['--override-generation-config={"max_new_tokens":8}'], **limited
        )
        plain = start("plain", unpatched, neutral)
        auto = start("auto", unpatched, ["--generation-config=auto"])
        samplers = [
            sampler(ours),
            sampler(ours, **_NEUTRAL),
            sampler(plain),
            sampler(plain),
            sampler(plain, **_DEFAULTS),
            sampler(auto),
        ]
        all_on, plainly, none, none_again, sent, with_auto = in_turns(samplers, 10)
    return [
        Comparison("a request, all on / unpatched with none", all_on, none, "1, within the noise"),
        Comparison("a request, all on but sampling plainly / the same", plainly, none),
        Comparison("a request, all on / unpatched, client sends the same values", all_on, sent),
        Comparison("a request, all on / unpatched `auto`", all_on, with_auto),
        Comparison("the noise: unpatched with none / itself", none_again, none),
    ]
