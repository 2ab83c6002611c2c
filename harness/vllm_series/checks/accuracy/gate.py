"""The accuracy gate: it runs each comparison, and turns what it observes into claims.

It starts with a few requests, which is enough where there is no noise. Where there is, it asks for
more by itself: a second server of the release, more requests for the sampler, and more documents.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from vllm_series.build import models
from vllm_series.build.runtime import Runtime
from vllm_series.checks.accuracy import noise, plan, sameness, samples, scoring
from vllm_series.checks.accuracy.result import Accuracy, Basis, Claim
from vllm_series.checks.accuracy.sameness import Finding
from vllm_series.checks.accuracy.servers import (
    GateServers,
    RequestSet,
    Responses,
    ServerJob,
    can_report_after_sampling,
)
from vllm_series.engine.report.results import Status, overall
from vllm_series.pins.gate import Comparison, Expect
from vllm_series.system import console, hints, process, slots


def is_scored(comparison: Comparison) -> bool:
    return comparison.expect != [Expect.SAME] or bool(comparison.thresholds)


@dataclass
class Side:
    """The release, or a patched tree. It keeps what its servers answered, so none starts twice."""

    name: str
    runtime: Runtime
    is_release: bool = False
    # The job whose server is started as a user's is, so that a fault in that cannot hide.
    plain: ServerJob | None = None
    seen: dict[ServerJob, Responses] = field(default_factory=dict)


def scoring_for(servers: GateServers, runtime: Runtime) -> scoring.Scoring:
    penalty = models.generation_config(servers.model).get("repetition_penalty")
    device = runtime.device
    return scoring.Scoring(
        servers.plan,
        # What was measured on a CPU says nothing of one that computes as a card does.
        "rehearsal" if runtime.acts_as_card else device,
        float(penalty) if isinstance(penalty, int | float) else 1,
    )


@dataclass
class Comparer:
    """Makes the claims of its `comparisons`. Those that share a server share its answers."""

    servers: GateServers
    comparisons: Sequence[Comparison]
    release: Side
    patched: Side

    def _first_job(self, comparison: Comparison, side: Side) -> ServerJob:
        def args_of(other: Comparison) -> tuple[str, ...]:
            return tuple(other.unpatched if side.is_release else other.patched)

        users = [other for other in self.comparisons if args_of(other) == args_of(comparison)]
        # The release is always probed, since that shows its noise.
        probed = side.is_release or any(Expect.SAME in other.expect for other in users)
        scored = self.servers.can_score and any(map(is_scored, users))
        return ServerJob(
            args_of(comparison), RequestSet.STANDARD if probed else RequestSet.NONE, scored
        )

    def _observe(self, title: str, wanted: Sequence[tuple[Side, ServerJob]]) -> list[Responses]:
        def start(pair: tuple[Side, ServerJob]) -> None:
            side, job = pair
            with slots.take(side.runtime.slots):
                if side.is_release:
                    side.seen[job] = self.servers.release(side.runtime, job)
                else:
                    plain = job == side.plain
                    found = self.servers.run(side.runtime, job, side.name, plain=plain)
                    side.seen[job] = found

        new = {(side.name, r): (side, r) for side, r in wanted if r not in side.seen}.values()
        # The plain start goes first, as it need not wait for the preload. Then the longest, so
        # that the cores finish together.
        pairs = sorted(new, key=lambda pair: (pair[1] != pair[0].plain, not pair[1].scored))
        if pairs:
            with console.progress(title):
                process.in_parallel(start, pairs, self.patched.runtime.capacity())
        return [side.seen[job] for side, job in wanted]

    def _both(self, title: str, comparison: Comparison, template: ServerJob) -> list[Responses]:
        sides = ((self.release, comparison.unpatched), (self.patched, comparison.patched))
        return self._observe(title, [(s, replace(template, args=tuple(a))) for s, a in sides])

    def _first(self, comparison: Comparison, side: Side) -> Responses:
        return side.seen[self._first_job(comparison, side)]

    def _is_noisy(self, comparison: Comparison) -> bool:
        job = self._first_job(comparison, self.release)
        return self.servers.is_noisy(self.release.runtime, job, self.release.seen[job])

    def _first_comparison(self, comparison: Comparison, release: Responses) -> dict[Basis, Finding]:
        patched = self._first(comparison, self.patched)
        requests = self.servers.requests(RequestSet.STANDARD)
        steady = not self.release.runtime.on_gpu and not self._is_noisy(comparison)
        outputs = sameness.outputs(requests, release.replies, patched.replies[0], steady=steady)
        if not (release.scores and patched.scores):
            return {Basis.OUTPUTS: outputs}
        before = [run.samples for run in release.scores]
        after = patched.scores[0].samples
        samples.require_same_documents(before[0], after)
        own = noise.measure(requests, release.replies)
        if self._is_noisy(comparison) and not self.servers.has_logprobs:
            own = replace(own, step=noise.USUAL_STEP)
        answers = sameness.answers(before, after, own, steady=steady)
        return {Basis.OUTPUTS: outputs, Basis.SCORES: answers}

    def _with_second_release(self, comparison: Comparison) -> Responses:
        """Add a second server of the release, so that a patch is not blamed for what that does."""
        job = self._first_job(comparison, self.release)
        title = "The outputs differ; running the release against itself"
        first, again = self._observe(
            title, [(self.release, job), (self.release, replace(job, again=True))]
        )
        return Responses(first.replies + again.replies, first.scores + again.scores)

    def _compare_again(self, request_set: RequestSet, comparison: Comparison) -> Finding:
        title = f"There is noise; looking again at the outputs {comparison.name}"
        release, patched = self._both(title, comparison, ServerJob((), request_set))
        requests = self.servers.requests(request_set)
        steady = request_set is RequestSet.UNBATCHED
        return sameness.outputs(requests, release.replies, patched.replies[0], steady=steady)

    def _through_noise(self, comparison: Comparison, first: Finding) -> Finding:
        """Ask again, where noise may have hidden a fault from the `first` comparison."""
        can_show = can_report_after_sampling(self.release.runtime)
        if first.status == Status.PASSED and not (first.sampler_hidden and can_show):
            return first
        if self.servers.has_logprobs and (can_show or not first.sampler_hidden):
            return self._compare_again(RequestSet.SAMPLER_IN_DEPTH, comparison)
        return self._compare_again(RequestSet.UNBATCHED, comparison)

    def _same(self, comparison: Comparison) -> Claim:
        is_default = isinstance(comparison, plan.DefaultComparison)
        excuse = self.servers.gate.outputs_may_differ if is_default else ""
        found = self._first_comparison(comparison, self._first(comparison, self.release))
        if not excuse and overall(f.status for f in found.values()) == Status.FAILED:
            found = self._first_comparison(comparison, self._with_second_release(comparison))
        if not excuse and overall(f.status for f in found.values()) != Status.FAILED:
            found[Basis.OUTPUTS] = self._through_noise(comparison, found[Basis.OUTPUTS])
        return same_claim(comparison, found, excuse)

    def _scores(self, comparison: Comparison) -> Iterator[Claim | str]:
        judge = scoring_for(self.servers, self.patched.runtime)
        first = [self._first(comparison, side).scores[0] for side in (self.release, self.patched)]
        opening, *later = scoring.rounds(self.servers.plan, noisy=self._is_noisy(comparison))
        claims = judge.paired_claims(comparison, first[0], first[1], opening)
        for this in later:
            if not any(map(_needs_more, claims)):
                break
            title = f"The noise leaves the score undecided; trying {this.limit} documents"
            job = ServerJob((), RequestSet.NONE, scored=True, limit=this.limit)
            release, patched = self._both(title, comparison, job)
            more = judge.paired_claims(comparison, release.scores[0], patched.scores[0], this)
            claims = [
                new if _needs_more(old) else old for old, new in zip(claims, more, strict=True)
            ]
        yield from claims
        yield from judge.absolute_claims(comparison, first[0], first[1])

    def claims(self) -> Iterator[Claim | str]:
        """Yield each claim, and notes on those that could not be made."""
        task = self.servers.plan.dataset.name
        sides = (self.release, self.patched)
        self._observe(
            f"Comparing outputs and lm_eval {task}, unpatched and {self.patched.name}",
            [(side, self._first_job(c, side)) for c in self.comparisons for side in sides],
        )
        for comparison in self.comparisons:
            if Expect.SAME in comparison.expect:
                yield self._same(comparison)
            if is_scored(comparison) and self.servers.can_score:
                yield from self._scores(comparison)
            elif is_scored(comparison):
                yield f"{task} was not scored {comparison.name}: the engine gives no likelihoods."

    def start_first_plainly(self) -> None:
        self.patched.plain = self._first_job(self.comparisons[0], self.patched)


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
        sensitivity="; ".join(
            finding.sensitivity for finding in found.values() if finding.sensitivity
        ),
    )


def run(
    servers: GateServers, unpatched: Runtime, patched: Runtime, notes: Sequence[str]
) -> Accuracy:
    """Run every comparison."""
    chosen = servers.plan
    release = Side("unpatched", unpatched, is_release=True)
    comparisons = plan.comparisons(servers.gate, chosen.args)
    comparer = Comparer(servers, comparisons, release, Side("patched", patched))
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
