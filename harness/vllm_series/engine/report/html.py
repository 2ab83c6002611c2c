"""report.html: one page with no scripts and no outside files."""

import re
from pathlib import Path

import jinja2

from vllm_series.engine.report import findings, text
from vllm_series.engine.report.results import Case, Report, Status, error_line, failures, tally
from vllm_series.system import console

# An upstream status whose detail is a web address, as in `Merged [https://...]`.
_LINKED = re.compile(r"(\w+) \[(https?://\S+)\]")


def render(report: Report) -> str:
    env = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parents[2]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    env.filters["duration"] = console.duration
    env.globals |= {"text": text, "tally": tally, "failures": failures}
    env.globals |= {
        "error_line": error_line,
        "findings": findings,
        "passed_only": _passed_only,
        "worst_first": _worst_first,
        "linked": _LINKED.fullmatch,
    }
    return env.get_template("engine/report/page.html.j2").render(report=report)


def _worst_first(cases: list[Case]) -> list[Case]:
    return sorted(cases, key=lambda c: (c.outcome != Status.FAILED, c.outcome != Status.SKIPPED))


def _passed_only(cases: list[Case]) -> list[Case]:
    return [case for case in cases if case.outcome == Status.PASSED]
