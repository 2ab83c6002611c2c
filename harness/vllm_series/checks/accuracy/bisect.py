"""Finding the first patch at which a comparison of the gate fails."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from vllm_series.checks.accuracy import gate, plan
from vllm_series.checks.accuracy.observe import Observer
from vllm_series.patchfiles import series
from vllm_series.pins.gate import Comparison, Expect
from vllm_series.report.results import Accuracy, Claim, Status
from vllm_series.runtime.runtime import Runtime
from vllm_series.runtime.server import ServerError
from vllm_series.system import console
from vllm_series.system.errors import SeriesError, UsageError


@dataclass
class Bisection:
    # The patches, by number, of which one is the first to fail. More than one if some were skipped.
    suspects: list[int]
    # The claim that fails with the last of them.
    claim: Claim
    notes: list[str] = field(default_factory=list)


def search(count: int, judge: Callable[[int], bool | None]) -> list[int]:
    """Return the suspects among patches 1 to `count`, given that the whole series is bad.

    `judge` says whether the series up to a patch is good, or None if that cannot be told.
    """
    good, bad, skipped = 0, count, set[int]()
    while untried := [n for n in range(good + 1, bad) if n not in skipped]:
        number = untried[len(untried) // 2]
        # A fault that stops a server seldom lasts only one patch, so move away from it.
        if skipped & {number - 1, number + 1}:
            number = untried[len(untried) // 4 if len(skipped) % 2 else -1 - len(untried) // 4]
        verdict = judge(number)
        if verdict is None:
            skipped.add(number)
        elif verdict:
            good = number
        else:
            bad = number
    return list(range(good + 1, bad + 1))


def _failed(observer: Observer, found: Accuracy) -> tuple[Comparison, Claim] | None:
    """Return the first comparison with a failed claim, cut down to what that claim needs."""
    for comparison in plan.comparisons(observer.gate, observer.plan.args):
        for claim in found.claims:
            if (
                claim.gated
                and claim.verdict == Status.FAILED
                and claim.name.endswith(comparison.name)
            ):
                if claim.difference and not claim.difference.where.startswith("lm_eval"):
                    return replace(comparison, expect=[Expect.SAME], thresholds=""), claim
                return comparison, claim
    return None


def run(
    observer: Observer,
    found: Accuracy,
    subjects: Sequence[str],
    unpatched: Runtime,
    built_at: Callable[[int], Runtime],
) -> Bisection | None:
    """Bisect the failure in `found`. `built_at` gives the series up to a patch, ready to run."""
    if not (failure := _failed(observer, found)):
        return None
    comparison, claim = failure
    slugs = [series.slug(subject) for subject in subjects]
    declared = slugs.index(comparison.patch) + 1 if comparison.patch in slugs else 0
    claims, notes = {len(subjects): claim}, []
    if declared:
        notes.append(f"Stepped over what the pin declares that patch {declared} changes.")
    (request,) = gate.requests([comparison], "unpatched").values()
    release, judge = observer.release(unpatched, request), gate.judge_for(observer, unpatched)
    if Expect.SAME in comparison.expect:
        release = gate.with_more_noise(observer, unpatched, request, release)

    def is_good(number: int) -> bool | None:
        here = comparison
        if number < declared:  # Until then, the series should do as the release does.
            expect = [Expect.NO_HARM if e == Expect.DROP else e for e in comparison.expect]
            here = replace(comparison, patched=comparison.unpatched, expect=expect, thresholds="")
        (ours,) = gate.requests([here], "patched").values()
        try:
            with console.progress(f"Trying the series up to patch {number}"):
                answered = observer.run(built_at(number), ours, f"patch-{number}")
        except UsageError:
            raise
        except SeriesError as error:
            why = (
                "the server does not start"
                if isinstance(error, ServerError)
                else "it cannot be run"
            )
            notes.append(f"Stepped over patch {number}, at which {why}.")
            return None
        made = [
            c for c in judge.claims(here, release, answered) if isinstance(c, Claim) and c.gated
        ]
        if failed := [c for c in made if c.verdict == Status.FAILED]:
            claims[number] = failed[0]
        return not failed

    suspects = search(len(subjects), is_good)
    return Bisection(suspects, claims[suspects[-1]], notes)
