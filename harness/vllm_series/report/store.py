"""The report folder."""

from pathlib import Path

from .. import files, formats, results
from ..results import Report
from . import html, junit


def save(report: Report, folder: Path) -> None:
    formats.save(folder / "report.json", report)
    files.write(folder / "junit.xml", junit.render(report))
    files.write(folder / "report.html", html.render(report))


def load(folder: Path) -> Report | None:
    path = folder / "report.json"
    if not path.exists():
        return None
    return formats.load(path, Report, newest=results.FORMAT, limit=256 * files.MIB)
