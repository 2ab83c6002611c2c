"""Running pytest and reading its results."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase

from vllm_series.engine.report.results import Case, Status, failures
from vllm_series.system import process

WHOLE_RUN = "pytest"

_TIMEOUT_SECONDS = 4 * 3600
_DETAIL_CHARACTERS = 6000
_NO_TESTS = 5


def run(
    python: str,
    args: Sequence[str],
    log: Path,
    *,
    root: Path,
    cwd: Path,
    env: Mapping[str, str],
    timeout: float | None = None,
) -> list[Case]:
    """Return each test's result. A failure of pytest itself is returned as one more case."""
    xml = log.with_suffix(".xml")
    for stale in (log, xml):
        stale.unlink(missing_ok=True)
    command = [python, "-m", "pytest", "-v", "--tb=short", "--color=no", "-p", "no:cacheprovider"]
    command += [f"--rootdir={root}", f"--junitxml={xml}", "-o", "junit_family=xunit1", *args]
    status = process.run_logged(
        command, log, cwd=cwd, env=env, check=False, timeout=timeout or _TIMEOUT_SECONDS
    )
    cases = _read(xml) if xml.exists() else []
    if status not in (0, _NO_TESTS) and not failures(cases):
        detail = f"pytest exited with status {status}:\n{process.tail(process.read_log(log))}"
        cases.append(Case(WHOLE_RUN, Status.FAILED, detail=detail))
    return cases


def _read(xml: Path) -> list[Case]:
    return [_case(entry) for suite in JUnitXml.fromfile(str(xml)) for entry in suite]


def _case(entry: TestCase) -> Case:
    file = entry._elem.get("file", "")
    dotted = entry.classname or ""
    name = entry.name or ""
    module = file.removesuffix(".py").replace("/", ".")
    classes = dotted.removeprefix(module).split(".")[1:] if dotted.startswith(module) else []
    # A file that could not be collected has no class name, and stands for all its tests.
    node = "::".join([file, *classes, name]) if dotted else file or name
    failed = [r.text or r.message or "" for r in entry.result if isinstance(r, Failure | Error)]
    skipped = [r.message or "" for r in entry.result if isinstance(r, Skipped)]
    outcome = Status.FAILED if failed else Status.SKIPPED if skipped else Status.PASSED
    detail = "\n".join(failed or skipped)[-_DETAIL_CHARACTERS:]
    return Case(node, outcome, entry.time or 0.0, detail)


def belongs_to(node: str, selector: str) -> bool:
    """Whether a test id is `selector`, or lies within that folder, file, class or function."""
    return node == selector or node.startswith(tuple(selector + mark for mark in ("::", "[", "/")))


def among(cases: Sequence[Case], names: Sequence[str]) -> list[Case]:
    """Return the cases that lie within one of `names`, or that stand for a file that holds one."""
    return [c for c in cases if any(belongs_to(c.id, n) or belongs_to(n, c.id) for n in names)]
