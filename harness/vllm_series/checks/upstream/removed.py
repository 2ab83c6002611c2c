"""Finding the tests of upstream's that a series deletes. No run could notice that they are gone."""

import ast
from collections.abc import Sequence

from vllm_series.engine.report.results import Case, Status
from vllm_series.pins.pin import Pin
from vllm_series.pysource import functions, source
from vllm_series.pysource.own_tests import is_test_file
from vllm_series.system.git import Git
from vllm_series.testing.results import belongs_to


def _tests(repo: Git, revision: str, paths: Sequence[str]) -> dict[str, str]:
    """Return the body of each test function, by its id."""
    return {
        f"{path}::{name.replace('.', '::')}": "".join(map(ast.dump, node.body))
        for path in paths
        for name, node in functions.by_name(source.parse(repo.read(revision, path))).items()
        if node.name.startswith("test")
    }


def cases(pin: Pin, repo: Git, base: str, history: Sequence[str]) -> list[Case]:
    """Return a case for each test that is neither kept, nor only moved or renamed."""
    changed = repo.changed(base, history[-1], "--no-renames") if history else []
    paths = [path for path in changed if path.startswith("tests/") and is_test_file(path)]
    before = _tests(repo, base, paths)
    after = _tests(repo, history[-1], paths) if before else {}
    added = after.keys() - before.keys()
    moved = {test.rpartition("::")[2] for test in added} | {after[test] for test in added}
    found = []
    for test, body in before.items():
        if test in after or not moved.isdisjoint([test.rpartition("::")[2], body]):
            continue
        reasons = [why for name, why in pin.config.unit.removed.items() if belongs_to(test, name)]
        if reasons:
            found.append(Case(test, Status.SKIPPED, 0, f"removed: {reasons[0]}", excused=True))
            continue
        file = [test.partition("::")[0]]
        patch = next(n for n, at in enumerate(history, 1) if test not in _tests(repo, at, file))
        why = (
            f"The series deletes this test. Keep it, or say why under [unit.removed] in {pin.file}."
        )
        found.append(Case(test, Status.FAILED, detail=why, patch=patch))
    return found
