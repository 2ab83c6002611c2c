"""The report folder."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from vllm_series.engine.report import html, junit, results
from vllm_series.engine.report.results import Report, Step
from vllm_series.system import files, formats, redact

_MOST_BYTES = 256 * files.MIB


def _redacted(value: Any, hide: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(item, hide) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_redacted(item, hide) for item in value]
    # Text from git can hold bytes that are not UTF-8, which JSON cannot.
    return hide(value).encode(errors="replace").decode() if isinstance(value, str) else value


def _own_fields(kind: type[Step]) -> set[str]:
    return set(kind.__struct_fields__) - set(Step.__struct_fields__)


def _with_typed_steps(stored: dict[str, Any], kinds: Sequence[type[Step]]) -> Report:
    """Give each step the class of the check that wrote it."""

    def is_of(kind: type[Step], step: dict[str, Any]) -> bool:
        return step.get("kind") == kind().kind != Step().kind or any(
            map(step.get, _own_fields(kind))
        )

    report = msgspec.convert(stored, Report)
    report.steps = [
        msgspec.convert(step, next((kind for kind in kinds if is_of(kind, step)), Step))
        for step in stored.get("steps", [])
    ]
    return report


def save(report: Report, folder: Path, kinds: Sequence[type[Step]]) -> None:
    """Write the report in each form. `kinds` are the classes of all the checks' steps."""
    stored = _redacted(msgspec.to_builtins(report), redact.redactor())
    for step in stored["steps"]:  # In report.json, all steps have the same keys.
        step |= {name: step.get(name) for kind in kinds for name in sorted(_own_fields(kind))}
    formats.save(folder / "report.json", stored)
    report = _with_typed_steps(stored, kinds)
    files.write(folder / "junit.xml", junit.render(report))
    files.write(folder / "report.html", html.render(report))


def load(folder: Path, kinds: Sequence[type[Step]]) -> Report | None:
    path = folder / "report.json"
    if not path.exists():
        return None
    formats.load(path, Report, newest=results.FORMAT, limit=_MOST_BYTES)  # It names what is wrong.
    return _with_typed_steps(json.loads(files.read_text(path, _MOST_BYTES)), kinds)
