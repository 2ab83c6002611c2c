"""Finding the first patch of a series at which something is wrong."""

from collections.abc import Callable, Collection, Mapping
from functools import cache

from vllm_series.system.errors import SeriesError, UsageError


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


def each(
    count: int, faults: Collection[str], faults_at: Callable[[int], Mapping[str, bool]]
) -> dict[str, int]:
    """Return the patch that brings each of the whole series' `faults`, or 0 if that is not clear.

    `faults_at` tries them all on the series up to a patch. It says of each whether it is there.
    """

    @cache
    def tried(number: int) -> Mapping[str, bool]:
        try:
            return faults_at(number)
        except UsageError:
            raise
        except SeriesError:  # The series cannot be run at this patch.
            return {}

    def first_with(fault: str) -> int:
        suspects = search(count, lambda n: not tried(n)[fault] if fault in tried(n) else None)
        return suspects[0] if len(suspects) == 1 else 0

    return {fault: first_with(fault) for fault in faults}
