"""The command line of a clone, which has two commands more than an installed one."""

from pathlib import Path

import click

from vllm_series.cli import main
from vllm_series.cli.options import FOLDER, cli, command, switch
from vllm_series.pins.project import Project


@cli.command("test")
@click.option("--only", help="Run one folder of tests, such as `checks`, and no linter.")
@switch("--quick", "Leave out the type checker, and the slow tests.")
def test(only: str | None, quick: bool) -> None:
    """Run the harness's own tests, linters and type checker."""
    from tools import selftest

    selftest.run(only, quick=quick)


@command("bench")
@click.option("--only", help="The benchmarks to run, with commas between (default: all).")
@click.option("--data", type=FOLDER, help="A folder with sets/, patch sets to carry in dry runs.")
def bench(project: Project, only: str | None, data: Path | None) -> None:
    """Measure the figures in docs/performance.md."""
    from tools.bench import suite

    suite.show(project, suite.measure(project, only, data))


if __name__ == "__main__":
    main()
