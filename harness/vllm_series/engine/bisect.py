"""Finding the first patch of a series at which something is wrong."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Generic, TypeVar

from vllm_series.build import backends
from vllm_series.build.runtime import Runtime
from vllm_series.engine.run import Run
from vllm_series.series.checkout import scratch
from vllm_series.system import console
from vllm_series.system.errors import SeriesError, UsageError

Fault = TypeVar("Fault")


def search(count: int, judge: Callable[[int], bool | None]) -> list[int]:
    """Return the suspects among patches 1 to `count`, given that the whole series is bad.

    `judge` says whether the series up to a patch is good, or None if that cannot be told.
    """
    good = 0
    bad = count
    skipped = set[int]()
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
    faults_at: Callable[[Runtime, int], Mapping[Fault, bool]],
) -> Blame[Fault]:
    """Bisect the `faults` of the whole series, in the scratch tree `name`.

    `faults_at` is given the series up to a patch, built, and that patch's number. It says of each
    fault whether it is there, and leaves out those for which it cannot tell.
    """
    history = run.snapshot.history
    found = Blame[Fault]({}, {})
    path = run.project.work / "trees" / name
    with scratch.tree(run.snapshot.repo, path, keep=True) as tree:

        @cache
        def tried(number: int) -> Mapping[Fault, bool]:
            try:
                with console.progress(f"Trying the series up to patch {number}"):
                    scratch.switch(tree, history[number - 1])
                    return faults_at(backends.build(run.pin, tree, run.patched.choice), number)
            except UsageError:
                raise
            except SeriesError as error:
                found.errors[number] = error
                return {}

        def is_good(fault: Fault, number: int) -> bool | None:
            return not tried(number)[fault] if fault in tried(number) else None

        for fault in faults:
            found.suspects[fault] = search(len(history), partial(is_good, fault))
    return found
