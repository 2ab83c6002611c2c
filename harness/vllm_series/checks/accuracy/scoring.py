"""The gate's claims about lm_eval's scores: no harm, an expected drop, and absolute thresholds.

A baseline is too low to judge if it is within the margin of zero, or if losing every right answer
would not be significant. A noisy release's answers are never saved, so no run inherits their luck.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from vllm_series.checks.accuracy import plan, samples, stats, tasks, thresholds
from vllm_series.checks.accuracy.plan import Plan
from vllm_series.checks.accuracy.result import Basis, Claim, Paired
from vllm_series.checks.accuracy.samples import Scores
from vllm_series.engine.report.results import Status
from vllm_series.pins.gate import Comparison, Expect

# Under noise, a claim that is undecided is tried again on this many times the documents.
GROWTH = (3, 9)


@dataclass(frozen=True)
class Round:
    """One try at the claims. The rounds share the design's error rates between them."""

    # The number of documents, or None for the plan's own.
    limit: int | None
    # Its alpha is for the interval with which a claim passes.
    design: stats.Design
    # The p-value at or below which a drop is real.
    significance: float


def rounds(chosen: Plan, *, noisy: bool) -> list[Round]:
    """Return the rounds that may be needed. Without noise, more documents would mend nothing."""
    design = chosen.design
    limit = chosen.dataset.limit
    larger: set[int] = set()
    if noisy and limit and not chosen.file:
        most = min(chosen.dataset.size, tasks.MAX_SAMPLES)
        larger = {min(int(limit) * factor, most) for factor in GROWTH}
    limits = sorted(size for size in larger if limit and size > limit)
    significance = design.alpha / (1 + len(limits))
    # A pass rests on one end of the interval, so the first round uses half of alpha.
    later = replace(design, alpha=design.alpha / max(1, len(limits)))
    return [
        Round(None, design, significance),
        *(Round(size, later, significance) for size in limits),
    ]


def _without_scores(name: str, comparison: Comparison, same: bool) -> Claim:
    reason = "the task gives no document a score of its own, "
    reason += "and every answer is the same" if same else "and some answers changed"
    status = Status.PASSED if same else Status.INCONCLUSIVE
    return Claim(name, status, reason, comparison=comparison.name, basis=Basis.SCORES)


def pair(release: Scores, patched: Scores, design: stats.Design) -> Paired | None:
    samples.require_same_documents(release.samples, patched.samples)
    pairs = [(sample.score, patched.samples[key].score) for key, sample in release.samples.items()]
    scored = [(old, new) for old, new in pairs if old is not None and new is not None]
    if not scored:
        return None
    before, after = zip(*scored, strict=True)
    if {*before, *after} <= {0, 1}:
        return stats.compare([bool(s) for s in before], [bool(s) for s in after], design)
    return stats.compare_means(before, after, design)


@dataclass(frozen=True)
class Scoring:
    plan: Plan
    # As the thresholds name it.
    device: str
    # The repetition penalty in the served model's file, which is one of a threshold's settings.
    penalty: float

    @property
    def _known(self) -> thresholds.Thresholds:
        """What was measured with the pin's arguments says nothing about the user's."""
        return thresholds.Thresholds(1) if self.plan.args else self.plan.thresholds

    def paired_claims(
        self, comparison: Comparison, release: Scores, patched: Scores, this: Round
    ) -> list[Claim]:
        """Return the claims that compare the two runs, document by document."""
        harm = f"No harm {comparison.name}"
        paired = pair(release, patched, this.design)
        if paired is None:
            return [_without_scores(harm, comparison, release.samples == patched.samples)]

        def claim(name: str, status: Status, reason: str, gated: bool) -> Claim:
            return Claim(name, status, reason, gated, paired, None, comparison.name, Basis.SCORES)

        found = []
        if Expect.NO_HARM in comparison.expect:
            status, reason = stats.no_harm(paired, this.design, this.significance)
            # Upstream's file chose its number of documents for its own thresholds.
            gated = not (self.plan.file and status == Status.INCONCLUSIVE)
            found.append(claim(harm, status, reason, gated))
        if Expect.DROP in comparison.expect:
            status, reason = stats.drop_expected(paired, this.design, this.significance)
            calibrated = thresholds.Calibrated(self.plan.model, self.plan.dataset.name)
            gated = calibrated in self._known.calibrated
            if not gated:
                reason += "; this model, task and arguments are not calibrated"
            found.append(claim(f"The score drops {comparison.name}", status, reason, gated))
        return found

    def absolute_claims(
        self, comparison: Comparison, release: Scores, patched: Scores
    ) -> Iterator[Claim | str]:
        """Yield a claim for each threshold that applies, or a note if none does."""
        for expected in self.plan.file.expected if self.plan.file else ():
            before, after = (
                run.metrics[expected.task][expected.metric] for run in (release, patched)
            )
            claim = Claim(
                f"{expected.task} {expected.metric}",
                Status.of(expected.is_met_by(after)),
                f"{after:.3f}; expected {expected}",
            )
            yield _with_release(claim, comparison, before, expected.is_met_by(before))
        dataset = self.plan.dataset
        wants_one = comparison.thresholds or isinstance(comparison, plan.DefaultComparison)
        if not (wants_one and isinstance(dataset, tasks.Dataset)):
            return
        paired = pair(release, patched, self.plan.design)
        assert paired
        settings = thresholds.Settings(
            self.device,
            comparison.thresholds,
            self.penalty,
            dataset.task.fewshot,
            dataset.task.version,
        )
        if threshold := self._known.find(self.plan.model, dataset.name, paired.samples, settings):
            claim = threshold.judge(f"Score {comparison.name}", paired.after)
            yield _with_release(
                claim, comparison, paired.before, threshold.is_met_by(paired.before)
            )
        else:
            yield (
                f"No absolute threshold matches the run {comparison.name} "
                f"(score {paired.after:.3f}), so the comparison alone decides."
            )


def _with_release(claim: Claim, comparison: Comparison, score: float, meets_it: bool) -> Claim:
    """Complete a claim about a threshold. A miss says whether the release misses too."""
    reason = claim.reason
    basis = Basis.SCORES
    if claim.verdict == Status.FAILED and meets_it:
        reason += f"; the unpatched release meets it, with {score:.3f}"
    elif claim.verdict == Status.FAILED:
        reason += f"; the unpatched release misses it too, with {score:.3f}"
        basis = Basis.RELEASE
    return Claim(claim.name, claim.verdict, reason, comparison=comparison.name, basis=basis)
