"""Running pytest and reading its results."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

from vllm_series.report.results import Case, Outcome
from vllm_series.system import process

WHOLE_RUN = "pytest"

_TIMEOUT_SECONDS = 4 * 3600
_DETAIL_CHARACTERS = 6000
_NO_TESTS = 5


def run(
    python: str, args: Sequence[str], log: Path, *, root: Path, cwd: Path, env: Mapping[str, str]
) -> list[Case]:
    """Every test's result. If pytest fails in a way that no test shows, that is a case too."""
    xml = log.with_suffix(".xml")
    for stale in (log, xml):
        stale.unlink(missing_ok=True)
    command = [python, "-m", "pytest", "-v", "--tb=short", "--color=no", "-p", "no:cacheprovider"]
    command += [f"--rootdir={root}", f"--junitxml={xml}", "-o", "junit_family=xunit1", *args]
    status = process.run_logged(
        command, log, cwd=cwd, env=env, check=False, timeout=_TIMEOUT_SECONDS
    )
    cases = _read(xml) if xml.exists() else []
    if status not in (0, _NO_TESTS) and all(case.outcome != "failed" for case in cases):
        detail = f"pytest exited with status {status}:\n{process.tail(process.read_log(log))}"
        cases.append(Case(WHOLE_RUN, "failed", detail=detail))
    return cases


def _read(xml: Path) -> list[Case]:
    cases = []
    for entry in ElementTree.parse(xml).iter("testcase"):
        file, dotted, name = (entry.get(key, "") for key in ("file", "classname", "name"))
        module = file.removesuffix(".py").replace("/", ".")
        classes = dotted.removeprefix(module).split(".")[1:] if dotted.startswith(module) else []
        # A file that could not be collected has no class name, and stands for all its tests.
        node = "::".join([file, *classes, name]) if dotted else file or name
        failures = [e.text or e.get("message", "") for e in entry if e.tag in ("failure", "error")]
        skips = [e.get("message", "") for e in entry if e.tag == "skipped"]
        outcome: Outcome = "failed" if failures else "skipped" if skips else "passed"
        detail = "\n".join(failures or skips)[-_DETAIL_CHARACTERS:]
        cases.append(Case(node, outcome, float(entry.get("time", 0)), detail))
    return cases


def belongs_to(node: str, selector: str) -> bool:
    """Whether a test id is `selector`, or lies within that folder, file, class or function."""
    return node == selector or node.startswith(tuple(selector + mark for mark in ("::", "[", "/")))


def error_line(case: Case) -> str:
    """The line of a failure that says the most."""
    lines = [line for line in case.detail.splitlines() if line.strip()]
    marked = [line[1:].strip() for line in lines if line.startswith("E ")]
    return marked[0] if marked else lines[-1].strip() if lines else ""
