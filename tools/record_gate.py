"""Record what real servers answer in bfloat16, for the figures in docs/accuracy.md.

usage: PYTHONPATH=harness tools/record_gate.py PIN FOLDER, run by the Python that `make test` uses.

It starts the release once, the series RUNS times, and the series once with each planted fault.
Each start has another batch size than the release's, so that none rounds as that did by luck.
tests/harness/checks/test_sameness.py replays the file that it writes into FOLDER.
If that file is there already, only what it lacks is recorded.
"""

import lzma
import sys
from pathlib import Path

import msgspec

from vllm_series.build import (
    backends,
    environment,
    models,
)
from vllm_series.checks.accuracy import (
    completions,
    lm_eval,
    tasks,
)
from vllm_series.checks.accuracy.completions import Batching
from vllm_series.pins.project import Project
from vllm_series.pins.shipped import SHIPPED
from vllm_series.series.checkout import (
    apply,
    scratch,
)
from vllm_series.serving import prompts, server
from vllm_series.serving.warm import Pool

RUNS = 20
ARGS = ["--max-model-len", "2048", "--generation-config", "auto"]

_OLD_META = "vllm/model_executor/sampling_metadata.py"
_OLD_SAMPLER = "vllm/model_executor/layers/sampler.py"
_NEW_SAMPLER = "vllm/v1/worker/cpu/sampler.py"
_NEW_PENALTIES = "vllm/v1/worker/cpu/logits_processors.py"
_LOGITS = "vllm/model_executor/layers/logits_processor.py"


def _after(path, text, addition):
    return path, text, text + addition


def _on_logits(statement):
    anchor = "\n            if self.scale != 1.0:\n                logits *= self.scale"
    return _LOGITS, anchor, f"\n            {statement}{anchor}"


_SCALE = _on_logits("logits *= 1.05")
_BOOST = _on_logits("logits[..., 260] += 0.5")  # That token is " the".

# For each pin and fault: a file, its text, and the faulty text.
FAULTS = {
    "0.6.6.post1": {
        "top-k and top-p removed": (_OLD_SAMPLER, "if do_top_p_top_k and", "if False and"),
        "top-k one too large": (
            _OLD_META,
            "min(sampling_params.top_k,",
            "min(sampling_params.top_k + (sampling_params.top_k > 0),",
        ),
        "top-p 20% too small": _after(
            _OLD_META,
            "top_p = sampling_params.top_p",
            " * (0.8 if sampling_params.top_p < 1 else 1)",
        ),
        "min-p ignored": (_OLD_SAMPLER, "if do_min_p:", "if False:"),
        "temperature doubled": _after(
            _OLD_META, "temperature = sampling_params.temperature", " * 2"
        ),
        "temperature 10% too high": _after(
            _OLD_META, "temperature = sampling_params.temperature", " * 1.1"
        ),
        "seed ignored": (
            _OLD_SAMPLER,
            "exponential_(generator=seq_group.generator)",
            "exponential_()",
        ),
        "penalties removed": (_OLD_SAMPLER, "        if do_penalties:", "        if False:"),
        "presence penalty halved": _after(
            _OLD_META, "p = sampling_params.presence_penalty", " / 2"
        ),
        "logits scaled by 1.05": _SCALE,
        "one logit raised by 0.5": _BOOST,
    },
    "0.35.0": {
        "top-k and top-p removed": (
            _NEW_SAMPLER,
            "return top_k, top_p, has_topp_only_rows",
            "return None, None, False",
        ),
        "top-k one too large": _after(
            _NEW_SAMPLER, "self.top_k_np[req_idx] = top_k", " + (top_k < 1000)"
        ),
        "top-p 20% too small": _after(
            _NEW_SAMPLER, "self.top_p_np[req_idx] = top_p", " * (0.8 if top_p < 1 else 1)"
        ),
        "min-p ignored": _after(_NEW_SAMPLER, "self.min_p_np[req_idx] = min_p", " * 0"),
        "temperature doubled": _after(
            _NEW_SAMPLER, "self.temperature_np[req_idx] = temperature", " * 2"
        ),
        "temperature 10% too high": _after(
            _NEW_SAMPLER, "self.temperature_np[req_idx] = temperature", " * 1.1"
        ),
        "seed ignored": (_NEW_SAMPLER, "        if seed is None:", "        if True:"),
        "penalties removed": (_NEW_PENALTIES, "if active_rows.numel() == 0:", "if True:"),
        "presence penalty halved": _after(
            _NEW_PENALTIES, "self.presence_penalty[req_idx] = presence", " / 2"
        ),
        "logits scaled by 1.05": _SCALE,
        "one logit raised by 0.5": _BOOST,
    },
}
# What shows the sampler's work in the log probabilities, where they do not show it by default.
CLOSER_ARGS = {"0.35.0": ["--logprobs-mode", "processed_logprobs"]}


def main(pin, folder):
    project = Project.open(SHIPPED, pin)
    folder = Path(folder).resolve()
    checkout = apply.current(project)
    model = models.fetch(project.model)
    first, closer = (completions.for_prompts(prompts.built_in(), closely=c) for c in (False, True))
    eval_env, dataset = environment.ensure(project.pin, "eval"), tasks.load("recall", None, None)
    tip = checkout.git("rev-parse", "HEAD")
    file = folder / f"{pin}.json.xz"
    recorded = msgspec.json.decode(lzma.decompress(file.read_bytes())) if file.exists() else {}

    def record(name, batch, batchings, *, scored):
        if name in recorded:
            return
        runtime = pool.runtime(backends.build(project.pin, tree, "cpu").like_a_card())
        logs, found = folder / pin / name, {}
        looks = {"first": ([], first), "closer": (CLOSER_ARGS.get(pin, []), closer)}
        for args in dict.fromkeys(tuple(args) for args, _ in looks.values()):
            words = [*ARGS, *args, f"--max-num-seqs={batch}"]
            with server.start(runtime, model, words, logs / "server.log") as running:
                for look, (own, asked) in looks.items():
                    if tuple(own) == args:
                        found[look] = [completions.ask(running, asked, [], b) for b in batchings]
                if scored and not args:
                    samples = lm_eval.evaluate(
                        eval_env, f"{eval_env}/bin/python", running, dataset, logs
                    ).samples
                    found["answers"] = [(s.right, s.answer) for s in samples.values()]
        recorded[name] = found
        file.write_bytes(lzma.compress(msgspec.json.encode(recorded)))
        print("recorded", name, flush=True)

    with (
        Pool(folder / pin) as pool,
        scratch.tree(checkout.git, project.work / "trees" / "record", keep=True) as tree,
    ):
        scratch.switch(tree, checkout.synced.base)
        record("release", 32, [Batching.TOGETHER, Batching.REGROUPED], scored=True)
        faults = list(FAULTS[pin].items())
        for run in range(RUNS):
            batch = 31 - run % 13
            scratch.switch(tree, tip)
            record(f"run {run + 1}", batch, [Batching.TOGETHER], scored=True)
            for name, (path, old, new) in faults[run : run + 1]:
                source = (tree.path / path).read_text()
                assert source.count(old) == 1, f"{path} does not have {old!r} once"
                (tree.path / path).write_text(source.replace(old, new))
                record(name, batch, [Batching.TOGETHER], scored=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
