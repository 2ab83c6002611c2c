"""Run as a module, with ROOT and PIN: `check`, with only the steps that the earlier commit has."""

import sys

from vllm_series.checks.steps import unit_tests
from vllm_series.commands import check
from vllm_series.commands.check_options import Options
from vllm_series.pins.project import Project
from vllm_series.report import text


def main(root: str, pin: str) -> int:
    with check.begin(Project.open(root, pin), Options()) as listing:
        report = listing.run([unit_tests.STEP, listing.live(), *listing.gates(listing.plans())])
    text.show(report)
    return int(not report.passed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
