"""The step for speed and memory, in the words that the terminal, the page and PR.md share."""

from collections.abc import Iterator

from vllm_series.report.results import Measured, Report, Speed, Status

HEADER = ("Measure", "Unpatched", "Patched", "Ratio", "Interval", "Must be", "Result")


def _amount(value: float, unit: str) -> str:
    return f"{value:,.0f} {unit}" if value >= 1000 else f"{value:.3g} {unit}"


def _required(found: Measured) -> str:
    return f"at {'least' if found.more_is_better else 'most'} {found.limit:.3f}"


def _interval(found: Measured) -> str:
    return "none" if found.low is None else f"{found.low:.3f} to {found.high:.3f}"


def row(found: Measured) -> tuple[str, ...]:
    declared = ", a declared gain" if found.is_gain else ""
    if found.accepted:
        declared += f", since {found.accepted}"
    return (
        found.name,
        _amount(found.unpatched, found.unit),
        _amount(found.patched, found.unit),
        "none" if found.ratio is None else f"{found.ratio:.3f}",
        _interval(found),
        _required(found) + declared,
        found.verdict,
    )


def sentence(found: Measured) -> str:
    name, unpatched, patched, ratio, interval, required, _ = row(found)
    return (
        f"{name}: {unpatched} unpatched, {patched} patched. "
        f"The ratio is {ratio} ({interval}), and must be {required}."
    )


def findings(report: Report, speed: Speed) -> Iterator[str]:
    """Yield the patch that is to blame, if that is known, and then each failure."""
    subjects = {
        patch.number: f'patch {patch.number}, "{patch.subject}"' for patch in report.patches
    }
    if speed.suspects:
        named = (subjects.get(n, "the changes that are not committed") for n in speed.suspects)
        yield f"The cost first shows at {' or '.join(named)}."
    yield from (sentence(found) for found in speed.measures if found.verdict == Status.FAILED)
