"""The accuracy gate: it runs each comparison, and turns what it observes into claims."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from vllm_series.checks.accuracy import lm_eval, plan, sameness, stats, thresholds
from vllm_series.checks.accuracy.observe import Observed, Observer, Request
from vllm_series.checks.accuracy.plan import Plan
from vllm_series.checks.accuracy.probes import Probe
from vllm_series.pins.gate import Comparison, Expect
from vllm_series.report.results import Accuracy, Claim, Status, overall
from vllm_series.runtime import models
from vllm_series.runtime.runtime import Runtime
from vllm_series.system import console, process, slots


@dataclass(frozen=True)
class Judge:
    """Turns what two servers answered into claims."""

    plan: Plan
    probes: Sequence[Probe]
    device: str
    # The repetition penalty in the served model's file, which is one of a threshold's settings.
    penalty: float
    outputs_may_differ: str = ""

    def same(self, comparison: Comparison, release: Observed, patched: Observed) -> Claim:
        quiet = sameness.tolerance(self.probes, release.replies) == sameness.FLOOR
        steady, verdicts = self.device == "cpu" and quiet, []
        if patched.replies:
            verdicts.append(
                sameness.outputs(self.probes, release.replies, patched.replies[0], steady=steady)
            )
        if release.samples and patched.samples:
            lm_eval.pair(lm_eval.rights(release.samples[0]), lm_eval.rights(patched.samples[0]))
            verdicts.append(sameness.answers(release.samples, patched.samples[0], steady=steady))
        failed = [verdict for verdict in verdicts if not verdict.same]
        reason = "; ".join(verdict.reason for verdict in failed or verdicts)
        excuse = self.outputs_may_differ if comparison.name == plan.FIRST else ""
        if failed:
            reason = f"the outputs changed: {reason}"
            reason += f"; the pin allows it: {excuse}" if excuse else ""
        return Claim(
            f"Same outputs {comparison.name}",
            Status.of(bool(verdicts) and not failed),
            reason,
            gated=not excuse,
            difference=failed[0].difference if failed else None,
        )

    def claims(
        self, comparison: Comparison, release: Observed, patched: Observed
    ) -> Iterator[Claim | str]:
        """Yield the claims of one comparison, and notes on those that it could not make."""
        if Expect.SAME in comparison.expect:
            yield self.same(comparison, release, patched)
        if not is_scored(comparison):
            return
        design, task = self.plan.design, self.plan.dataset.task
        before, after = (lm_eval.rights(side.samples[0]) for side in (release, patched))
        paired = stats.compare(*lm_eval.pair(before, after), design)
        if Expect.NO_HARM in comparison.expect:
            yield Claim(f"No harm {comparison.name}", *stats.no_harm(paired, design), paired=paired)
        # What was calibrated and measured with the pin's arguments says nothing about the user's.
        known = thresholds.Thresholds(1) if self.plan.args else self.plan.thresholds
        if Expect.DROP in comparison.expect:
            name = f"The score drops {comparison.name}"
            gated = thresholds.Calibrated(self.plan.model, task.name) in known.calibrated
            yield Claim(name, *stats.drop_expected(paired, design), gated, paired)
            if not gated:
                yield f'"{name}" is not gated: this model, task and arguments are not calibrated.'
        if comparison.thresholds or comparison.name == plan.FIRST:
            settings = thresholds.Settings(
                self.device, comparison.thresholds, self.penalty, task.fewshot, task.version
            )
            if threshold := known.find(self.plan.model, task.name, paired.samples, settings):
                yield threshold.judge(f"Score {comparison.name}", paired.after)
            else:
                yield (
                    f"No absolute threshold matches the run {comparison.name} "
                    f"(score {paired.after:.3f}), so the comparison alone decides."
                )


def is_scored(comparison: Comparison) -> bool:
    return comparison.expect != [Expect.SAME] or bool(comparison.thresholds)


def judge_for(observer: Observer, runtime: Runtime) -> Judge:
    penalty = models.generation_config(observer.model).get("repetition_penalty")
    return Judge(
        observer.plan,
        observer.probes,
        runtime.device or ("cuda" if runtime.on_gpu else "cpu"),
        float(penalty) if isinstance(penalty, int | float) else 1,
        observer.gate.outputs_may_differ,
    )


def requests(comparisons: Sequence[Comparison], side: str) -> dict[tuple[str, ...], Request]:
    """Return one request for each server that `side`, "unpatched" or "patched", needs."""
    users: dict[tuple[str, ...], list[Comparison]] = {}
    for comparison in comparisons:
        users.setdefault(tuple(getattr(comparison, side)), []).append(comparison)
    return {
        args: Request(args, any(Expect.SAME in c.expect for c in own), any(map(is_scored, own)))
        for args, own in users.items()
    }


def with_more_noise(
    observer: Observer, runtime: Runtime, request: Request, release: Observed
) -> Observed:
    """Add a second server of the release, so that a patch is not blamed for what that does too."""
    title = "The outputs differ; running the release against itself"
    with console.progress(title), slots.take(runtime.slots):
        again = observer.release(runtime, request, again=True)
    return Observed(release.replies + again.replies, release.samples + again.samples)


def run(observer: Observer, unpatched: Runtime, patched: Runtime, notes: Sequence[str]) -> Accuracy:
    """Run every comparison. A server that two of them share is started once."""
    comparisons = plan.comparisons(observer.gate, observer.plan.args)
    old, new = requests(comparisons, "unpatched"), requests(comparisons, "patched")
    # One server of each run has a plain start, so that a fault in vLLM's start-up cannot hide.
    first_args = tuple(comparisons[0].patched)
    new[first_args] = replace(new[first_args], plain=True)
    judge, task = judge_for(observer, patched), observer.plan.dataset.task.name
    _ = observer.inputs  # Download and install now, rather than in each thread.
    jobs = {("old", a): partial(observer.release, unpatched, r) for a, r in old.items()}
    jobs |= {("new", a): partial(observer.run, patched, r, "patched") for a, r in new.items()}
    # The plain start first, as it need not wait for the preload. Then the longest, so that the
    # cores finish together.
    asked = {key: (old if key[0] == "old" else new)[key[1]] for key in jobs}
    order = sorted(jobs, key=lambda key: (not asked[key].plain, not asked[key].scored))

    def in_a_slot(key: tuple[str, tuple[str, ...]]) -> Observed:
        with slots.take(patched.slots):
            return jobs[key]()

    with console.progress(f"Comparing outputs and lm_eval {task}, unpatched and patched"):
        results = process.in_parallel(in_a_slot, order, patched.capacity())
    seen = dict(zip(order, results, strict=True))
    notes = [*notes]
    if dates := sorted(filter(None, (observed.reused for observed in results))):
        notes.append(f"The unpatched release's outputs are reused from {dates[0]}.")

    found: list[Claim | str] = []
    repeated = set()
    for comparison in comparisons:
        args, ours = tuple(comparison.unpatched), seen["new", tuple(comparison.patched)]
        if Expect.SAME in comparison.expect and args not in repeated:
            first = judge.same(comparison, seen["old", args], ours)
            if first.gated and first.verdict != Status.PASSED:
                seen["old", args] = with_more_noise(
                    observer, unpatched, old[args], seen["old", args]
                )
                repeated.add(args)
        found += judge.claims(comparison, seen["old", args], ours)
    claims = [item for item in found if isinstance(item, Claim)]
    return Accuracy(
        observer.plan.model, task, claims, notes + [n for n in found if isinstance(n, str)]
    )


def verdict(accuracy: Accuracy) -> Status:
    return overall(claim.verdict for claim in accuracy.claims if claim.gated)
