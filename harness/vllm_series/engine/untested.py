"""A verdict for each patch: whether anything ran the code that it changes."""

from collections.abc import Mapping
from pathlib import Path

import tomlkit

from vllm_series.engine.report.results import PatchResult, Status, Step
from vllm_series.engine.run import Run
from vllm_series.pysource import equivalence, source
from vllm_series.series import patch_files
from vllm_series.system import console

_FOR_A_GPU = (".cu", ".cuh")


def _other_code(run: Run, number: int) -> list[str]:
    """Return the kernels and data files that a patch changes. Nothing records whether those run."""
    repo = run.snapshot.repo
    old, new = run.snapshot.changes[number - 1]
    return [
        path
        for path in repo.changed(old, new)
        if path.startswith(f"{source.PACKAGE}/") or run.pin.config.is_native(path)
        if not path.endswith((".py", ".pyi", ".md", ".typed"))
        if not equivalence.same_code(path, repo.read(old, path) or b"", repo.read(new, path) or b"")
    ]


def _tested_by(run: Run, row: PatchResult) -> str:
    """Say what ran a patch's code, or why nothing had to. Return "" if it is untested."""
    if row.reach and row.reach.reached:
        ran = row.reach.functions - len(row.reach.missed_functions)
        changed = console.count(row.reach.functions, "changed function")
        return f"{ran} of {changed}, by {', '.join(row.reach.ran_by)}"
    other = _other_code(run, row.number)
    if not (row.reach or other):
        return "it leaves no code to run"
    tests = sum(case.outcome == Status.PASSED for case in (*row.tests, *row.live))
    tests += run.naming_tests.get(row.number, 0)
    can_run = run.patched.on_gpu or not all(path.endswith(_FOR_A_GPU) for path in other)
    if tests and other and can_run:
        return f"{console.count(tests, 'test')} of its kernels or data files"
    return ""


def judge(run: Run, logs: Mapping[str, Path]) -> Step | None:
    """Fill in each patch's row. Return a step that does not pass, if some patch is untested."""
    rows = list(run.report.patches)
    if run.snapshot.has_uncommitted:
        rows.append(PatchResult(len(rows) + 1, "", ""))
    reaches = run.coverage.by_patch(logs)
    untested = []
    for row in rows:
        row.reach = reaches.get(row.number)
        row.tested_by = _tested_by(run, row)
        if not row.tested_by:
            reason = run.pin.config.untested.get(patch_files.slug(row.subject))
            row.tested_by = f"nothing, as the pin accepts: {reason}" if reason else "nothing"
            untested += [] if reason else [row]
    if not untested:
        return None
    lines = []
    for row in untested:
        code = row.reach.missed_functions if row.reach else _other_code(run, row.number)
        lines.append(f"{run.report.name_patch(row.number)}: {console.some(code, 3)}")
    table = {patch_files.slug(row.subject): "why" for row in untested if row.subject}
    detail = f"\nNo test and no probe ran the code of:{console.bullets(lines)}\n"
    detail += f"Add a test. Or commit it, and say in {run.pin.file} why there can be none:\n\n"
    detail += tomlkit.dumps({"untested": table})
    summary = f"nothing ran {console.count(len(untested), 'patch')}"
    return Step("each patch is tested", Status.INCONCLUSIVE, summary, detail=detail)
