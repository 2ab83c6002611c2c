"""Finding the first patch at which a comparison of the gate fails.

Uncommitted changes count as one last patch. It steps over the change that a comparison declares,
and over a patch at which the server does not start.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from vllm_series.checks.accuracy import gate, plan
from vllm_series.checks.accuracy.observe import Observer
from vllm_series.checks.blame import search
from vllm_series.patchfiles import series
from vllm_series.pins.gate import Comparison, Expect
from vllm_series.report.results import Accuracy, Basis, Claim, Status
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


def _failed(observer: Observer, found: Accuracy) -> tuple[Comparison, Claim] | None:
    """Return the first comparison with a failed claim, cut down to what that claim needs."""
    by_name = {c.name: c for c in plan.comparisons(observer.gate, observer.plan.args)}
    for claim in filter(_blames_a_patch, found.claims):
        comparison = by_name[claim.comparison]
        if claim.basis == Basis.OUTPUTS:
            return replace(comparison, expect=[Expect.SAME], thresholds=""), claim
        return comparison, claim
    return None


def _blames_a_patch(claim: Claim) -> bool:
    return claim.gated and claim.verdict == Status.FAILED and claim.basis != Basis.RELEASE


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
    claims = {len(subjects): claim}
    notes = []
    if declared:
        notes.append(f"Stepped over what the pin declares that patch {declared} changes.")
    release = gate.Side("unpatched", unpatched, is_release=True)

    def is_good(number: int) -> bool | None:
        here = comparison
        if number < declared:  # Until then, the series should do as the release does.
            expect = [Expect.NO_HARM if e == Expect.DROP else e for e in comparison.expect]
            here = replace(comparison, patched=comparison.unpatched, expect=expect, thresholds="")
        try:
            with console.progress(f"Trying the series up to patch {number}"):
                patched = gate.Side(f"patch-{number}", built_at(number))
                made = list(gate.Comparer(observer, [here], release, patched).claims())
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
        if failed := [c for c in made if isinstance(c, Claim) and _blames_a_patch(c)]:
            claims[number] = failed[0]
        return not failed

    suspects = search(len(subjects), is_good)
    return Bisection(suspects, claims[suspects[-1]], notes)
