"""The `test-gpu` command."""

from functools import partial
from typing import Any

from vllm_series.cli.options import (
    accuracy_options,
    backend_option,
    command,
    compare_option,
    perf_option,
    thorough_option,
)
from vllm_series.pins.project import Project


@command("test-gpu")
@partial(backend_option, default="cuda; one for the CPU rehearses the run")
@compare_option
@thorough_option
@perf_option
@accuracy_options
def test_gpu(project: Project, **options: Any) -> None:
    """Run `check` on a GPU, with upstream's GPU tests and a larger model."""
    from vllm_series.checks import gpu_pipeline
    from vllm_series.checks.options import Options
    from vllm_series.engine.report import text

    text.conclude(gpu_pipeline.run(project, Options(**options)), project.report)
