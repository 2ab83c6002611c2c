"""junit.xml, for CI systems."""

import re
from collections.abc import Iterator

from junitparser import Failure, JUnitXml, Skipped, TestCase, TestSuite

from vllm_series.report.results import Case, Report, Status, Step, error_line
from vllm_series.report.text import figures

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_OUTCOMES = {Status.PASSED: Status.PASSED, Status.SKIPPED: Status.SKIPPED}


def _cases(step: Step) -> Iterator[Case]:
    yield from step.cases
    for claim in step.accuracy.claims if step.accuracy else ():
        outcome = _OUTCOMES.get(claim.verdict, Status.FAILED) if claim.gated else Status.SKIPPED
        numbers = f"{figures(claim.paired)}\n" if claim.paired else ""
        yield Case(claim.name, outcome, detail=f"{numbers}{claim.verdict}: {claim.reason}")
    # A step with no tests, or one that failed although none of its tests did, stands for itself.
    outcome = _OUTCOMES.get(step.status, Status.FAILED)
    shown = any(case.outcome == Status.FAILED for case in step.cases)
    if not step.accuracy and (not step.cases or (outcome == Status.FAILED and not shown)):
        yield Case(step.name, outcome, step.seconds, f"{step.detail}\n{step.summary}")


def render(report: Report) -> bytes:
    xml = JUnitXml(f"vLLM {report.pin}")
    for step in report.steps:
        suite = TestSuite(step.name)
        for case in _cases(step):
            entry = TestCase(_NOT_XML.sub("?", case.id), step.name, case.seconds)
            if case.outcome != Status.PASSED:
                kind = Failure if case.outcome == Status.FAILED else Skipped
                result = kind(_NOT_XML.sub("?", error_line(case)))
                result.text = _NOT_XML.sub("?", case.detail)
                entry.result = [result]
            suite.add_testcase(entry)
        xml.add_testsuite(suite)
    xml.update_statistics()
    return bytes(xml.tostring())
