"""The report folder."""

from pathlib import Path

from vllm_series.report import html, junit, results
from vllm_series.report.results import Report
from vllm_series.system import files, formats


def save(report: Report, folder: Path) -> None:
    formats.save(folder / "report.json", report)
    files.write(folder / "junit.xml", junit.render(report))
    files.write(folder / "report.html", html.render(report))


def load(folder: Path) -> Report | None:
    path = folder / "report.json"
    if not path.exists():
        return None
    return formats.load(path, Report, newest=results.FORMAT, limit=256 * files.MIB)
