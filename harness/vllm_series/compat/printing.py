"""The released functions that ran a command and printed its result.

Today a command returns data and the command line prints it, so these do one and then the other.
Each class stands for one released module.
"""

from pathlib import Path

from vllm_series.checks.prove import Proof
from vllm_series.cli import show, show_rebase
from vllm_series.commands import clean, prove, status
from vllm_series.commands.bench import suite
from vllm_series.commands.pr import prepare
from vllm_series.commands.rebase import command as rebase
from vllm_series.pins.project import Project


class Bench:
    @staticmethod
    def run(project: Project, only: str | None) -> None:
        show.benchmarks(project, suite.measure(project, only))


class Clean:
    @staticmethod
    def clean(project: Project, *, force: bool) -> None:
        show.cleaned(project, clean.remove(project, force=force))


class Prove:
    @staticmethod
    def of_series(project: Project, choice: str | None, backend: str | None) -> dict[int, Proof]:
        return prove.run(project, choice, backend).proofs

    @staticmethod
    def show(project: Project, proofs: dict[int, Proof]) -> None:
        show.proofs(project, proofs)


class PullRequest:
    @staticmethod
    def run(
        project: Project, choice: str, upstream: Path | None, *, signoff: bool, backend: str | None
    ) -> None:
        show.pull_request(prepare.make(project, choice, upstream, signoff=signoff, backend=backend))


class Rebase:
    @staticmethod
    def run(
        project: Project,
        to: str,
        name: str | None,
        *,
        behaviour: bool,
        abort: bool,
        backend: str | None,
    ) -> None:
        if abort:
            show.given_up(rebase.give_up(project, to, name))
        else:
            show_rebase.rebased(
                rebase.carry(project, to, name, behaviour=behaviour, backend=backend)
            )


class Status:
    @staticmethod
    def show(project: Project) -> None:
        show.status(status.read(project))
