"""The earlier commit of this project, against which some benchmarks are timed."""

from pathlib import Path

from vllm_series.pins.project import INSTALLED, SHIPPED, Project
from vllm_series.system.errors import UsageError
from vllm_series.system.git import Git


def clone(project: Project, folder: Path) -> Path:
    commit = project.defaults.bench.earlier_harness
    if INSTALLED or Git(SHIPPED).resolve(commit) is None:
        raise UsageError(f"this benchmark needs a clone of vllm-series that has commit {commit}")
    Git(SHIPPED).clone(folder)("checkout", "-q", commit)
    return folder
