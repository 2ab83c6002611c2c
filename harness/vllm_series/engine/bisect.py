"""Finding the first patch of a series at which something is wrong."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from vllm_series.build import backends
from vllm_series.build.runtime import Runtime
from vllm_series.engine.run import Run
from vllm_series.series.checkout import scratch
from vllm_series.system import console
from vllm_series.system.errors import SeriesError, UsageError

Fault = TypeVar("Fault")


@dataclass
class Bisection:
    """The search for one fault, which the series has up to patch `bad`, and not up to `good`."""

    bad: int
    # These are tried first. If one of them is to blame, two runs show it.
    likely: Collection[int] = ()
    good: int = 0
    skipped: set[int] = field(default_factory=set)

    @property
    def suspects(self) -> list[int]:
        return list(range(self.good + 1, self.bad + 1))

    def next_patch(self) -> int | None:
        if not (untried := [n for n in self.suspects[:-1] if n not in self.skipped]):
            return None
        before_likely = [n for n in untried if n + 1 in self.likely]
        choices = before_likely or [n for n in untried if n in self.likely] or untried
        number = choices[len(choices) // 2]
        # A fault that stops a server seldom lasts only one patch, so move away from it.
        if self.skipped & {number - 1, number + 1}:
            quarter = len(untried) // 4
            return untried[quarter if len(self.skipped) % 2 else -1 - quarter]
        return number

    def note(self, number: int, has_fault: bool | None) -> None:
        if has_fault is None:
            self.skipped.add(number)
        elif has_fault:
            self.bad = number
        else:
            self.good = number


@dataclass
class Blame(Generic[Fault]):
    # For each fault, the patches of which one is the first to have it.
    suspects: dict[Fault, list[int]]
    # For each patch at which the series could not be run, the error.
    errors: dict[int, SeriesError]

    def patch(self, fault: Fault) -> int:
        """Return the patch that brings a fault, or 0 if that is not clear."""
        suspects = self.suspects.get(fault, [])
        return suspects[0] if len(suspects) == 1 else 0


def blame(
    run: Run,
    name: str,
    faults: Collection[Fault],
    faults_at: Callable[[Runtime, int, list[Fault]], Mapping[Fault, bool]],
    likely: Mapping[Fault, Collection[int]] | None = None,
) -> Blame[Fault]:
    """Bisect the `faults` of the whole series, in the scratch tree `name`.

    `faults_at` is given the series up to a patch, built, that patch's number, and the faults to
    look for. It says of each whether it is there, and leaves out those for which it cannot tell.
    """
    history = run.snapshot.history
    searches = {fault: Bisection(len(history), (likely or {}).get(fault, ())) for fault in faults}
    errors = {}
    with scratch.tree(run.snapshot.repo, run.project.work / "trees" / name, keep=True) as tree:
        while number := next(filter(None, map(Bisection.next_patch, searches.values())), None):
            wanted = [fault for fault, one in searches.items() if one.good < number < one.bad]
            there: Mapping[Fault, bool] = {}
            try:
                with console.progress(f"Trying the series up to patch {number}"):
                    scratch.switch(tree, history[number - 1])
                    built = backends.build(run.pin, tree, run.patched.choice)
                    there = faults_at(built, number, wanted)
            except UsageError:
                raise
            except SeriesError as error:
                errors[number] = error
            for fault in wanted:
                searches[fault].note(number, there.get(fault))
    return Blame({fault: one.suspects for fault, one in searches.items()}, errors)
