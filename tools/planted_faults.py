"""Plant faults in the code that decides verdicts, one at a time, and see a test catch each.

usage: tools/planted_faults.py, run by the Python that `make test` uses. It works on a copy.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# The module, its text, the faulty text, and the test that must notice.
FAULTS = [
    (
        "engine/inputs.py",
        "lambda: not self.unhashable",
        "lambda: True",
        "test_what_cannot_be_hashed_is_not_saved_and_the_report_says_so",
    ),
    (
        "engine/report/results.py",
        "if found == {Status.PASSED} else",
        "if Status.PASSED in found else",
        "test_too_few_documents_is_no_pass",
    ),
    (
        "engine/report/results.py",
        "- {Status.SKIPPED} == {Status.PASSED}",
        "- {Status.SKIPPED} <= {Status.PASSED}",
        "test_a_gpu_step_in_which_nothing_could_run_is_shown_as_not_run",
    ),
    (
        "engine/report/junit.py",
        "Failure if case.outcome == Status.FAILED else Skipped",
        "Skipped",
        "test_one_broken_step_fails_the_run_in_every_output",
    ),
    (
        "engine/report/text.py",
        "if bad := ",
        "if bad := False and ",
        "test_one_broken_step_fails_the_run_in_every_output",
    ),
    (
        "engine/scheduler.py",
        "found.is_ok",
        "True",
        "test_a_failure_is_never_reused_and_cancels_the_pass_before_it",
    ),
    (
        "engine/scheduler.py",
        "if changed := run.inputs.changed():",
        "if changed := []:",
        "test_a_test_that_edits_its_own_tree_is_no_pass_and_is_not_saved",
    ),
    (
        "checks/unit/step.py",
        "if skipped and not failures(cases):",
        "if False:",
        "test_a_patchs_own_test_that_skips_is_no_pass_until_the_pin_lists_it",
    ),
    (
        "testing/listed.py",
        "for name in never]",
        "for name in ()]",
        "test_a_test_that_pytest_never_finishes_has_failed",
    ),
    (
        "checks/prove/proof.py",
        "if not self.failed_first:",
        "if False:",
        "test_what_is_not_proof",
    ),
    (
        "checks/prove/proof.py",
        " and case.cause is not Cause.ENVIRONMENT",
        "",
        "test_a_failure_from_a_missing_dependency_does_not_count",
    ),
    (
        "checks/accuracy/gate.py",
        "gated=not excuse",
        "gated=False",
        "test_a_change_of_scale_shows_the_first_prompt_and_token",
    ),
    (
        "checks/accuracy/trends.py",
        "return abs(self.change) > self.allowed",
        "return False",
        "test_each_planted_fault_is_seen_and_named",
    ),
    (
        "checks/accuracy/sameness.py",
        "if len(keys) <= allowed:",
        "if True:",
        "test_40_lost_and_60_gained_is_a_change_unless_the_release_does_that_too",
    ),
    (
        "audit/asking.py",
        "if count.tokens > question.allowed:",
        "if count.tokens > question.allowed + 1:",
        "test_one_token_over_in_either_way_fails",
    ),
]


def pytest(folder, *tests):
    files = {path: path.read_text() for path in Path(folder).glob("tests/harness/*/*.py")}
    ids = [f"{path}::{test}" for test in tests for path in files if f"def {test}(" in files[path]]
    command = [sys.executable, "-m", "pytest", "-x", *ids]
    return subprocess.run(command, cwd=folder, capture_output=True).returncode


def main():
    missed = 0
    with tempfile.TemporaryDirectory() as folder:
        for name in ("ci", "harness", "patches", "scripts", "tests", "tools"):
            shutil.copytree(ROOT / name, Path(folder, name))
        shutil.copy(ROOT / "pyproject.toml", folder)
        assert pytest(folder, *{fault[-1] for fault in FAULTS}) == 0, "a test fails with no fault"
        for module, old, new, test in FAULTS:
            path = Path(folder, "harness/vllm_series", module)
            source = path.read_text()
            assert source.count(old) == 1, f"{module} no longer has {old!r} once"
            path.write_text(source.replace(old, new))
            caught = pytest(folder, test) == 1  # Any other status means that it did not run.
            print(f"{'caught' if caught else 'MISSED'}: {module}: {old}", flush=True)
            missed += not caught
            path.write_text(source)
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
