"""The accuracy gate: it runs each comparison, and turns what it observes into claims.

It starts with a quick look, which is enough where there is no noise. Where there is, it asks for
more by itself: a second server of the release, a closer look at the sampler, and more documents.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from vllm_series.checks.accuracy import noise, plan, sameness, samples, scoring
from vllm_series.checks.accuracy.observe import (
    Look,
    Observed,
    Observer,
    Request,
    can_report_after_sampling,
)
from vllm_series.checks.accuracy.sameness import Finding
from vllm_series.pins.gate import Comparison, Expect
from vllm_series.report.results import Accuracy, Basis, Claim, Status, overall
from vllm_series.runtime import models
from vllm_series.runtime.runtime import Runtime
from vllm_series.system import console, hints, process, slots


def is_scored(comparison: Comparison) -> bool:
    return comparison.expect != [Expect.SAME] or bool(comparison.thresholds)


@dataclass
class Side:
    """The release, or a patched tree. It keeps what its servers answered, so none starts twice."""

    name: str
    runtime: Runtime
    is_release: bool = False
    # The request whose server is started as a user's is, so that a fault in that cannot hide.
    plain: Request | None = None
    seen: dict[Request, Observed] = field(default_factory=dict)


def scoring_for(observer: Observer, runtime: Runtime) -> scoring.Scoring:
    penalty = models.generation_config(observer.model).get("repetition_penalty")
    device = runtime.device or ("cuda" if runtime.on_gpu else "cpu")
    return scoring.Scoring(
        observer.plan,
        # What was measured on a CPU says nothing of one that computes as a card does.
        "rehearsal" if runtime.acts_as_card else device,
        float(penalty) if isinstance(penalty, int | float) else 1,
    )


@dataclass
class Comparer:
    """Makes the claims of its `comparisons`. Those that share a server share its answers."""

    observer: Observer
    comparisons: Sequence[Comparison]
    release: Side
    patched: Side

    def _first_request(self, comparison: Comparison, side: Side) -> Request:
        def args_of(other: Comparison) -> tuple[str, ...]:
            return tuple(other.unpatched if side.is_release else other.patched)

        users = [other for other in self.comparisons if args_of(other) == args_of(comparison)]
        # The release is always probed, since that shows its noise.
        probed = side.is_release or any(Expect.SAME in other.expect for other in users)
        scored = self.observer.can_score and any(map(is_scored, users))
        return Request(args_of(comparison), Look.FIRST if probed else Look.NONE, scored)

    def _observe(self, title: str, wanted: Sequence[tuple[Side, Request]]) -> list[Observed]:
        def start(job: tuple[Side, Request]) -> None:
            side, request = job
            with slots.take(side.runtime.slots):
                if side.is_release:
                    side.seen[request] = self.observer.release(side.runtime, request)
                else:
                    plain = request == side.plain
                    found = self.observer.run(side.runtime, request, side.name, plain=plain)
                    side.seen[request] = found

        new = {(side.name, r): (side, r) for side, r in wanted if r not in side.seen}.values()
        # The plain start goes first, as it need not wait for the preload. Then the longest, so
        # that the cores finish together.
        jobs = sorted(new, key=lambda job: (job[1] != job[0].plain, not job[1].scored))
        if jobs:
            with console.progress(title):
                process.in_parallel(start, jobs, self.patched.runtime.capacity())
        return [side.seen[request] for side, request in wanted]

    def _both(self, title: str, comparison: Comparison, template: Request) -> list[Observed]:
        sides = ((self.release, comparison.unpatched), (self.patched, comparison.patched))
        return self._observe(title, [(s, replace(template, args=tuple(a))) for s, a in sides])

    def _first(self, comparison: Comparison, side: Side) -> Observed:
        return side.seen[self._first_request(comparison, side)]

    def _is_noisy(self, comparison: Comparison) -> bool:
        request = self._first_request(comparison, self.release)
        return self.observer.is_noisy(self.release.runtime, request, self.release.seen[request])

    def _at_first_look(self, comparison: Comparison, release: Observed) -> dict[Basis, Finding]:
        patched = self._first(comparison, self.patched)
        probes = self.observer.probes(Look.FIRST)
        steady = not self.release.runtime.on_gpu and not self._is_noisy(comparison)
        outputs = sameness.outputs(probes, release.replies, patched.replies[0], steady=steady)
        if not (release.scores and patched.scores):
            return {Basis.OUTPUTS: outputs}
        before = [run.samples for run in release.scores]
        after = patched.scores[0].samples
        samples.require_same_documents(before[0], after)
        own = noise.measure(probes, release.replies)
        if self._is_noisy(comparison) and not self.observer.has_logprobs:
            own = replace(own, step=noise.USUAL_STEP)
        answers = sameness.answers(before, after, own, steady=steady)
        return {Basis.OUTPUTS: outputs, Basis.SCORES: answers}

    def _with_second_release(self, comparison: Comparison) -> Observed:
        """Add a second server of the release, so that a patch is not blamed for what that does."""
        request = self._first_request(comparison, self.release)
        title = "The outputs differ; running the release against itself"
        first, again = self._observe(
            title, [(self.release, request), (self.release, replace(request, again=True))]
        )
        return Observed(first.replies + again.replies, first.scores + again.scores)

    def _looking(self, look: Look, comparison: Comparison) -> Finding:
        title = f"There is noise; looking again at the outputs {comparison.name}"
        release, patched = self._both(title, comparison, Request((), look))
        probes = self.observer.probes(look)
        steady = look is Look.ALONE
        return sameness.outputs(probes, release.replies, patched.replies[0], steady=steady)

    def _through_noise(self, comparison: Comparison, first: Finding) -> Finding:
        """Look again, where noise may have hidden a fault from the `first` look."""
        can_show = can_report_after_sampling(self.release.runtime)
        if first.status == Status.PASSED and not (first.sampler_hidden and can_show):
            return first
        if self.observer.has_logprobs and (can_show or not first.sampler_hidden):
            return self._looking(Look.CLOSER, comparison)
        return self._looking(Look.ALONE, comparison)

    def _same(self, comparison: Comparison) -> Claim:
        excuse = self.observer.gate.outputs_may_differ if comparison.name == plan.FIRST else ""
        found = self._at_first_look(comparison, self._first(comparison, self.release))
        if not excuse and overall(f.status for f in found.values()) == Status.FAILED:
            found = self._at_first_look(comparison, self._with_second_release(comparison))
        if not excuse and overall(f.status for f in found.values()) != Status.FAILED:
            found[Basis.OUTPUTS] = self._through_noise(comparison, found[Basis.OUTPUTS])
        return same_claim(comparison, found, excuse)

    def _scores(self, comparison: Comparison) -> Iterator[Claim | str]:
        judge = scoring_for(self.observer, self.patched.runtime)
        first = [self._first(comparison, side).scores[0] for side in (self.release, self.patched)]
        opening, *later = scoring.rounds(self.observer.plan, noisy=self._is_noisy(comparison))
        claims = judge.paired_claims(comparison, first[0], first[1], opening)
        for this in later:
            if not any(map(_needs_more, claims)):
                break
            title = f"The noise leaves the score undecided; trying {this.limit} documents"
            request = Request((), Look.NONE, scored=True, limit=this.limit)
            release, patched = self._both(title, comparison, request)
            more = judge.paired_claims(comparison, release.scores[0], patched.scores[0], this)
            claims = [
                new if _needs_more(old) else old for old, new in zip(claims, more, strict=True)
            ]
        yield from claims
        yield from judge.absolute_claims(comparison, first[0], first[1])

    def claims(self) -> Iterator[Claim | str]:
        """Yield each claim, and notes on those that could not be made."""
        task = self.observer.plan.dataset.name
        sides = (self.release, self.patched)
        self._observe(
            f"Comparing outputs and lm_eval {task}, unpatched and {self.patched.name}",
            [(side, self._first_request(c, side)) for c in self.comparisons for side in sides],
        )
        for comparison in self.comparisons:
            if Expect.SAME in comparison.expect:
                yield self._same(comparison)
            if is_scored(comparison) and self.observer.can_score:
                yield from self._scores(comparison)
            elif is_scored(comparison):
                yield f"{task} was not scored {comparison.name}: the engine gives no likelihoods."

    def start_first_plainly(self) -> None:
        self.patched.plain = self._first_request(self.comparisons[0], self.patched)


def _needs_more(claim: Claim) -> bool:
    return claim.gated and claim.verdict == Status.INCONCLUSIVE and claim.paired is not None


def same_claim(comparison: Comparison, found: dict[Basis, Finding], excuse: str = "") -> Claim:
    """Join what the outputs and lm_eval's answers showed. An `excuse` keeps it from being gated."""
    status = overall(finding.status for finding in found.values())
    deciding = {kind: finding for kind, finding in found.items() if finding.status == status}
    reason = "; ".join(finding.reason for finding in deciding.values())
    if status == Status.FAILED:
        reason = f"the outputs changed: {reason}"
    if status == Status.INCONCLUSIVE and not excuse:
        exact = hints.option("args", "--dtype float32")
        reason += f"; for less noise, use an idle device, a smaller model or {exact}"
    if status != Status.PASSED and excuse:
        reason += f"; the pin allows it: {excuse}"
    kind, first = next(iter(deciding.items()))
    return Claim(
        f"Same outputs {comparison.name}",
        status,
        reason,
        gated=not excuse,
        difference=first.difference,
        comparison=comparison.name,
        basis=kind,
        sight="; ".join(finding.sight for finding in found.values() if finding.sight),
    )


def run(observer: Observer, unpatched: Runtime, patched: Runtime, notes: Sequence[str]) -> Accuracy:
    """Run every comparison."""
    chosen = observer.plan
    release = Side("unpatched", unpatched, is_release=True)
    comparisons = plan.comparisons(observer.gate, chosen.args)
    comparer = Comparer(observer, comparisons, release, Side("patched", patched))
    comparer.start_first_plainly()
    found = list(comparer.claims())

    notes = [*notes, *(item for item in found if isinstance(item, str))]
    if dates := sorted(filter(None, (observed.reused for observed in release.seen.values()))):
        notes.append(f"The unpatched release's outputs are reused from {dates[0]}.")
    runs = [scores for observed in release.seen.values() for scores in observed.scores]
    if runs and runs[0].scored_by:
        notes.append(f"Documents are paired by {', '.join(runs[0].scored_by)}.")
    if chosen.file and chosen.file.for_rocm:
        notes.append(f"As in upstream's test, only ROCm uses {', '.join(chosen.file.for_rocm)}.")
    claims = [item for item in found if isinstance(item, Claim)]
    return Accuracy(chosen.model, chosen.dataset.name, claims, notes)


def verdict(accuracy: Accuracy) -> Status:
    return overall(claim.verdict for claim in accuracy.claims if claim.gated)
