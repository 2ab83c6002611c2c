"""Measure the verdicts of upstream's and the series' own tests, on changes that we did not write.

usage: PYTHONPATH=harness python tools/real_changes.py fixes|backports FOLDER [PART]

It makes a series in FOLDER with one patch for each entry of real_changes.toml, or of its PART:
`tuning`, `held-out`, or numbers such as 1,5. A fix that is undone should be caught, and a backport
should not be. The servers' steps are left out, to save time.
"""

import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vllm_series.checks import pipeline
from vllm_series.checks.options import Options
from vllm_series.checks.unit import step as unit
from vllm_series.checks.upstream import step as upstream
from vllm_series.engine.report.results import Report, failures
from vllm_series.pins import target
from vllm_series.pins.pin import Pin
from vllm_series.pins.project import Project
from vllm_series.pins.shipped import SHIPPED
from vllm_series.pysource import functions, source
from vllm_series.series import followers, patch_files
from vllm_series.series.checkout import apply, base
from vllm_series.system import console, files
from vllm_series.system.git import Git


def _release(version: str, folder: Path) -> Git:
    return base.repository(target.release(version).as_pin(folder))


def _span(text: bytes, name: str) -> slice:
    node = functions.by_name(source.parse(text))[name]
    return slice(node.lineno - 1, node.end_lineno)


def _undone(recipe: dict[str, Any], ours: Git) -> Iterator[tuple[str, dict[str, bytes]]]:
    earlier = _release(recipe["earlier"], ours.path)
    for path, name in recipe["fixes"]:
        old, new = (repo.read(base.TAG, path) or b"" for repo in (earlier, ours))
        lines = new.splitlines(keepends=True)
        lines[_span(new, name)] = old.splitlines(keepends=True)[_span(old, name)]
        yield f"Undo {name}", {path: b"".join(lines)}


def _backported(recipe: dict[str, Any], ours: Git) -> Iterator[tuple[str, dict[str, bytes]]]:
    later = _release(recipe["later"], ours.path)
    for paths in recipe["backports"]:
        yield f"Backport {paths[0]}", later.read_all(base.TAG, paths)


def _show(report: Report) -> None:
    rows = []
    for patch in report.patches:
        failed = failures([*patch.blamed, *patch.tests])
        unflagged = "incomplete" if patch.tested_by == "nothing" else "passed"
        verdict = "failed" if failed else unflagged
        rows.append((patch.subject, verdict, failed[0].id if failed else patch.tested_by))
    console.table(("Patch", "Verdict", ""), rows)
    for step in report.steps:
        console.out(
            f"{step.name}: {step.status}, {step.summary}, in {console.duration(step.seconds)}"
        )
        for case in failures(step.cases):
            if not case.patch and not any(case in patch.tests for patch in report.patches):
                console.out(f"  not traced to a patch: {case.id}")


def main(kind: str, folder: str, part: str = "") -> None:
    recipe = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    root = Path(folder).resolve()
    pin = root / "patches" / recipe["pin"]
    files.remove(pin)
    followers.copy_whole(Pin.load(SHIPPED / "patches" / pin.name), pin)
    patch_files.store(pin, [])
    project = Project.open(root, pin.name)
    checkout = apply.apply(project, force=True).git
    changes = (_undone if kind == "fixes" else _backported)(recipe, checkout)
    for number, (subject, contents) in enumerate(changes, start=1):
        if not part or {"tuning" if number % 3 else "held-out", str(number)} & {*part.split(",")}:
            for path, content in contents.items():
                files.write(checkout.path / path, content)
            checkout("commit", "-qam", subject)
    with pipeline.begin(project, Options()) as steps:
        _show(steps.run([upstream.step(thorough=False, alone=True), unit.STEP]))


if __name__ == "__main__":
    main(*sys.argv[1:])
