"""The steps of `rebase`. The old pin and its checkout are only read."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Final, Literal

import msgspec

from vllm_series.checkout import apply, backup, base, export
from vllm_series.checkout.pick import pick, undo
from vllm_series.checkout.state import BRANCH, operation_in, uncommitted_in
from vllm_series.commands import new_pin
from vllm_series.commands.rebase import survey
from vllm_series.commands.rebase.survey import Verdict
from vllm_series.patchfiles import mailbox, series
from vllm_series.pins import target
from vllm_series.pins.pin import Pin
from vllm_series.pins.project import Project
from vllm_series.system import console, files, formats, hints
from vllm_series.system.errors import SeriesError, UsageError
from vllm_series.system.git import Git

FORMAT: Final = 1


class Progress(msgspec.Struct):
    format: Literal[1]
    verdicts: list[Verdict]
    head: str
    done: int = 0
    # Whether the tree was handed to the user, at a conflict in the next patch.
    stopped: bool = False


@dataclass(frozen=True)
class Rebase:
    """One rebase under way: the new pin's settings in pin/, and a git repository in vllm/."""

    folder: Path

    @property
    def repo(self) -> Git:
        return Git(self.folder / "vllm")

    def load(self) -> Progress:
        return formats.load(self.folder / "progress.json", Progress, newest=FORMAT)

    def save(self, progress: Progress) -> None:
        formats.save(self.folder / "progress.json", progress)


@dataclass(frozen=True)
class Rebased:
    verdicts: list[Verdict]
    # The new pin's folder, and how many patches it has.
    folder: Path
    patches: int = 0
    # The conflict at which the rebase stopped, if it did.
    stopped: SeriesError | None = None


def _locate(project: Project, wanted: target.Target, name: str | None) -> tuple[Rebase, Path]:
    if name and Path(name).name != name:
        raise UsageError(f"{hints.option('name', name)} is a path, not a name")
    result = project.folder_for(name or wanted.version)
    return Rebase(project.work / "rebase" / result.name), result


def carry(
    project: Project, to: str, name: str | None, *, behaviour: bool, backend: str | None
) -> Rebased:
    """Begin a rebase, or continue the one that stopped at a conflict."""
    wanted = target.find(to, project.pin.config.version)
    rebase, result = _locate(project, wanted, name)
    with project.locked():
        new_pin.require_free(result)
        if not rebase.folder.exists():
            _begin(project, wanted, rebase, backend, behaviour=behaviour)
        elif behaviour:
            option = hints.option("behaviour", True)
            console.warn(f"{option} counts only when a rebase begins; this one is being continued")
        progress = rebase.load()
        try:
            _advance(rebase, progress, partial(hints.command, "rebase", to=to, name=name))
        except SeriesError as error:
            return Rebased(progress.verdicts, result, stopped=error)
        return Rebased(progress.verdicts, result, _finish(rebase, result))


def _begin(
    project: Project, to: target.Target, rebase: Rebase, backend: str | None, *, behaviour: bool
) -> None:
    checkout = apply.current(project)
    export.require_settled(checkout)
    if differences := checkout.differences():
        console.warn(
            f"the checkout's commits are carried as they stand:{console.bullets(differences)}"
        )
    commits = checkout.commits()
    export.require_plain(checkout.git, commits)
    with files.staged(rebase.folder) as stage:
        pin = new_pin.derive(project.pin, to, stage / "pin")
        repo = base.repository(pin).clone(stage / "vllm")
        repo("checkout", "-q", "-B", BRANCH, base.TAG)
        repo("fetch", "-q", "--no-tags", checkout.path, "HEAD:refs/old-series")
        verdicts = survey.by_content(repo, commits)
        if behaviour:
            logs = project.work / "report" / "logs" / "rebase"
            survey.by_behaviour(Project(project.root, pin), repo, verdicts, backend, logs)
        Rebase(stage).save(Progress(FORMAT, verdicts, repo("rev-parse", "HEAD")))


def _advance(rebase: Rebase, progress: Progress, again: Callable[..., str]) -> None:
    repo = rebase.repo
    how = (
        f"In {repo.path}, resolve it, `git add` the files and run `git cherry-pick --continue` "
        f"(`--skip` drops the patch). Then continue with {again()}, "
        f"or give up with {again(abort=True)}."
    )
    edits = uncommitted_in(repo)
    if progress.stopped:
        verdict = progress.verdicts[progress.done]
        if operation_in(repo) or edits:
            raise SeriesError(
                f'the conflict in "{verdict.subject}" is not resolved and committed', how
            )
        head = repo("rev-parse", "HEAD")
        verdict.content += "; dropped by you" if head == progress.head else "; resolved by you"
        progress.head, progress.done, progress.stopped = head, progress.done + 1, False
        rebase.save(progress)
    elif progress.done < len(progress.verdicts):  # A run was cut short in the loop below.
        (repo.path / ".git" / "index.lock").unlink(missing_ok=True)
        undo(repo, progress.head)
        repo("clean", "-q", "-d", "--force")

    for verdict in progress.verdicts[progress.done :]:
        if not verdict.upstream:
            picked = pick(repo, verdict.commit)
            verdict.content = "already upstream" if picked.empty else "clean"
            if picked.conflicts:
                verdict.content, progress.stopped = f"conflict: {', '.join(picked.conflicts)}", True
                rebase.save(progress)
                where = console.some(picked.conflicts)
                raise SeriesError(
                    f'patch {progress.done + 1}, "{verdict.subject}", conflicts in {where}', how
                )
        progress.head, progress.done = repo("rev-parse", "HEAD"), progress.done + 1
        rebase.save(progress)


def _finish(rebase: Rebase, result: Path) -> int:
    repo = rebase.repo
    start = repo("rev-parse", base.TAG)
    commits = repo.commits(f"{start}..HEAD")
    patches = mailbox.write(repo, commits)
    export.verify(repo, start, commits, patches)
    with files.staged(result) as stage:
        shutil.copytree(rebase.folder / "pin", stage, dirs_exist_ok=True)
        series.store(stage, patches)
        Pin.load(stage)
    if uncommitted_in(repo) or repo("stash", "list"):
        console.warn(f"{repo.path} holds uncommitted work, so it was kept")
    else:
        files.remove(rebase.folder)
    return len(patches)


def give_up(project: Project, to: str, name: str | None) -> Path:
    """Move a stopped rebase among the backups, and return its new folder."""
    rebase, _ = _locate(project, target.find(to, project.pin.config.version), name)
    with project.locked():
        if not rebase.folder.exists():
            raise UsageError(f"no rebase to {rebase.folder.name} is under way")
        return backup.move_aside(project, rebase.folder)
