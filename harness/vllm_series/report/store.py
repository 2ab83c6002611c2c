"""The report folder."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from vllm_series.report import html, junit, results
from vllm_series.report.results import Report
from vllm_series.system import files, formats, redact


def _redacted(value: Any, hide: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(item, hide) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_redacted(item, hide) for item in value]
    # Text from git can hold bytes that are not UTF-8, which JSON cannot.
    return hide(value).encode(errors="replace").decode() if isinstance(value, str) else value


def save(report: Report, folder: Path) -> None:
    report = msgspec.convert(_redacted(msgspec.to_builtins(report), redact.redactor()), Report)
    formats.save(folder / "report.json", report)
    files.write(folder / "junit.xml", junit.render(report))
    files.write(folder / "report.html", html.render(report))


def load(folder: Path) -> Report | None:
    path = folder / "report.json"
    if not path.exists():
        return None
    return formats.load(path, Report, newest=results.FORMAT, limit=256 * files.MIB)
