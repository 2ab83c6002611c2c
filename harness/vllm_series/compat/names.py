"""Released names that the harness no longer needs. Each class stands for one released module."""

from vllm_series.report.results import Status


class Results:
    Outcome = Verdict = Status
