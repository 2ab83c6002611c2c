"""report.html: one page with no scripts and no outside files."""

import itertools
import math
import re
from pathlib import Path

import jinja2

from vllm_series.report import findings, speed, text
from vllm_series.report.results import Case, Report, Status, error_line, failures, tally
from vllm_series.system import console

# An upstream status whose detail is a web address, as in `Merged [https://...]`.
_LINKED = re.compile(r"(\w+) \[(https?://\S+)\]")


def render(report: Report) -> str:
    env = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    env.filters["duration"] = console.duration
    env.globals |= {"ticks": _ticks, "text": text, "tally": tally, "failures": failures}
    env.globals |= {
        "error_line": error_line,
        "findings": findings,
        "speed": speed,
        "place": _place,
        "passed_only": _passed_only,
        "worst_first": _worst_first,
        "linked": _LINKED.fullmatch,
    }
    return env.get_template("report.html.j2").render(report=report)


def _worst_first(cases: list[Case]) -> list[Case]:
    return sorted(cases, key=lambda c: (c.outcome != Status.FAILED, c.outcome != Status.SKIPPED))


def _passed_only(cases: list[Case]) -> list[Case]:
    return [case for case in cases if case.outcome == Status.PASSED]


def _place(ratio: float) -> float:
    """Return where a ratio lies across the plot of speed."""
    return round(300 + 270 * math.log2(min(max(ratio, 0.5), 2)), 1)


def _ticks(low: float, high: float) -> list[float]:
    """Return round values for an axis that spans zero, `low` and `high`."""
    low = min(low, -0.01)
    high = max(high, 0.01)
    steps = (digit * 10.0**power for power in itertools.count(-2) for digit in (1, 2, 5))
    step = next(step for step in steps if (high - low) / step <= 8)
    return [n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)]
