"""junit.xml, for CI systems."""

import re

from junitparser import Failure, JUnitXml, Skipped, TestCase, TestSuite

from vllm_series.engine.report.results import Case, Report, Status, Step, error_line, failures

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def _cases(step: Step) -> list[Case]:
    cases = step.junit_cases()
    # JUnit has no word for inconclusive, and CI systems take a skip for a pass. So a step that did
    # not pass always shows a failure.
    if not cases or not (step.is_ok or failures(cases)):
        detail = f"{step.detail}\n{step.status}: {step.summary}"
        outcome = step.status if step.is_ok else Status.FAILED
        cases.append(Case(step.name, outcome, step.seconds, detail))
    return cases


def _entry(step: Step, case: Case) -> TestCase:
    entry = TestCase(_NOT_XML.sub("?", case.id), step.name, case.seconds)
    if case.outcome != Status.PASSED:
        kind = Failure if case.outcome == Status.FAILED else Skipped
        result = kind(_NOT_XML.sub("?", error_line(case)))
        result.text = _NOT_XML.sub("?", case.detail)
        entry.result = [result]
    return entry


def render(report: Report) -> bytes:
    xml = JUnitXml(f"vLLM {report.pin}" + (", a rehearsal on the CPU" if report.rehearsal else ""))
    for step in report.steps:
        suite = TestSuite(step.name)
        if step.reused:
            suite.add_property("reused", step.reused)
        suite.add_testcases([_entry(step, case) for case in _cases(step)])
        xml.add_testsuite(suite)
    xml.update_statistics()
    return bytes(xml.tostring())
