"""The steps of `rebase`. The old pin and its checkout are only read."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from vllm_series import new_pin
from vllm_series.build.runtime import BackendChoice
from vllm_series.checks.static import examine
from vllm_series.pins import target
from vllm_series.pins.pin import Pin
from vllm_series.pins.project import Project
from vllm_series.pins.target import NewBase
from vllm_series.rebase import backports, conflict, landing, resolutions, soundness, survey
from vllm_series.rebase.progress import FORMAT, Progress, Rebase, under_way
from vllm_series.rebase.resolutions import Resolutions
from vllm_series.rebase.verdict import Outcome, PatchVerdict
from vllm_series.series import mailbox, patch_files
from vllm_series.series.checkout import apply, backup, base, exportable, moving, scratch
from vllm_series.series.checkout.state import (
    BRANCH,
    Checkout,
    hidden_work_in,
    operation_in,
    uncommitted_in,
)
from vllm_series.system import console, files, hints
from vllm_series.system.errors import SeriesError, UsageError
from vllm_series.system.git import Commit, Git

_OLD_SERIES = "refs/old-series"


@dataclass(frozen=True)
class Rebased:
    verdicts: list[PatchVerdict]
    # The new pin's folder, and how many patches it has. A dry run has no folder.
    folder: Path | None
    patches: int = 0
    # The conflict at which the rebase stopped, if it did.
    stopped: SeriesError | None = None
    version: str = ""
    # The command that compares the old pin with the new.
    changes_hint: str = ""


@dataclass(frozen=True)
class Request:
    """The options of a rebase that is not a dry run."""

    to: str
    name: str | None = None
    behaviour: bool = False
    backend: BackendChoice = None
    merge: bool = False
    # Whether the old pin is to follow the new one.
    lead: bool = False
    # Whether the new pin takes the place of the one of that name.
    update: bool = False


def preview(project: Project, to: str, *, merge: bool = False) -> Rebased:
    """Give every patch its verdict in a temporary repository. Only the cache keeps anything."""
    wanted = target.find(to, project.pin.config.version)
    checkout = Checkout(project)
    source = base.repository(wanted.as_pin(project.pin.folder))
    with files.temporary() as folder, scratch.tree(source, folder / "vllm") as repo:
        if not merge:  # Only a merge works on files.
            scratch.keep_only(repo)
        repo("checkout", "-q", "-B", BRANCH, base.TAG)
        if checkout.exists and not checkout.synced.switching and not checkout.series_changed():
            commits = _old_series(checkout, repo)
        else:
            repo.take_objects(base.repository(project.pin))
            applied = apply.applied(repo, project)
            commits = repo.commits(f"{applied.base}..{applied.tip}")
        with soundness.examining(repo, project, commits) as sound:
            earlier = Resolutions.of(project) if merge else None
            verdicts = survey.by_content(
                repo, commits, sound, earlier, backports.commits_in(wanted, commits)
            )
        return Rebased(verdicts, None, version=wanted.version)


def _find(project: Project, to: str, name: str | None) -> Rebase | None:
    """Return the rebase under way that these options name, without looking the target up."""
    if name and Path(name).name != name:
        raise UsageError(f"{hints.option('name', name)} is a path, not a name")
    found = under_way(project)
    named = [rebase for rebase in found if rebase.folder.name == (name or to)]
    same = [] if name or named else [r for r in found if r.load().to == target.spelling(to)]
    return next(iter(named + same), None)


def carry(project: Project, request: Request) -> Rebased:
    """Begin a rebase, or continue the one that stopped at a conflict."""
    to, name = request.to, request.name
    with project.locked():
        wanted = None
        if not (rebase := _find(project, to, name)):
            wanted = target.find(to, project.pin.config.version)
            rebase = Rebase(project.work / "rebase" / (name or wanted.version))
        result = project.folder_for(rebase.folder.name)
        if request.lead or request.update:
            project.require_own_series()
        if rebase.folder.exists():
            if request.behaviour:
                option = hints.option("behaviour", True)
                console.warn(f"{option} counts only when a rebase begins; this one is continued")
            progress, commits = _resume(project, rebase, to)
        else:
            assert wanted
            landing.require_place(result, update=request.update)
            progress, commits = _begin(project, rebase, request, wanted)
        progress.merge |= request.merge
        progress.lead |= request.lead
        progress.update |= request.update
        version = rebase.pin.config.version
        if stopped := _advance(project, rebase, progress, commits):
            return Rebased(progress.verdicts, result, stopped=stopped, version=version)
        count = _finish(project, rebase, result, progress)
        hint = "" if progress.update else hints.command("changes", to=result.name, quick=True)
        return Rebased(progress.verdicts, result, count, version=version, changes_hint=hint)


def _old_series(checkout: Checkout, repo: Git) -> list[Commit]:
    """Return the checkout's commits, which `repo` then has too."""
    exportable.require_settled(checkout)
    if differences := checkout.differences():
        console.warn(
            f"the checkout's commits are carried as they stand:{console.bullets(differences)}"
        )
    commits = exportable.tidied(checkout.git, checkout.commits())
    exportable.require_plain(checkout.git, commits)
    repo.take_objects(checkout.git)
    repo("update-ref", _OLD_SERIES, commits[-1].id if commits else checkout.synced.base)
    return commits


def _begin(
    project: Project,
    rebase: Rebase,
    request: Request,
    wanted: NewBase,
) -> tuple[Progress, list[Commit]]:
    checkout = apply.current(project)
    wanted = new_pin.with_wheel(wanted, project.pin.folder)
    with files.staged(rebase.folder) as stage:
        settings = new_pin.settings_key(project.pin)
        pin = new_pin.derive(project.pin, wanted, stage / "pin")
        repo = base.repository(pin).clone(stage / "vllm")
        repo("checkout", "-q", "-B", BRANCH, base.TAG)
        commits = _old_series(checkout, repo)
        in_history = backports.commits_in(wanted, commits)
        if request.behaviour:
            with soundness.examining(repo, project, commits) as sound:
                verdicts = survey.by_content(repo, commits, sound, None, in_history)
            logs = project.report / "logs" / "rebase"
            survey.by_behaviour(Project(project.root, pin), repo, verdicts, request.backend, logs)
        else:
            verdicts = survey.untried(commits, in_history)
        progress = Progress(FORMAT, verdicts, repo("rev-parse", "HEAD"), settings=settings)
        progress.to = target.spelling(request.to)
        progress.day = wanted.day
        Rebase(stage).save(progress)
    return progress, commits


def _resume(project: Project, rebase: Rebase, to: str) -> tuple[Progress, list[Commit]]:
    """Check the target, the user's resolution, the old series and its settings, all again."""
    repo = rebase.repo
    progress = rebase.load()
    _require_same_target(project, rebase, progress, to)
    known = progress.verdicts
    old = repo.commits(f"--max-count={len(known)}", known[-1].commit) if known else []
    if not progress.stopped:  # The last run was cut short.
        for stale in (repo.path / ".git").rglob("*.lock"):
            stale.unlink()
    elif did := _take_back(project, rebase, progress, old):
        verdict = progress.verdicts[progress.done]
        verdict.content += f"; {did}"
        verdict.head = progress.head = repo("rev-parse", "HEAD")
        progress.done += 1
    progress.stopped = False
    progress.conflict = None
    rebase.save(progress)

    commits = _old_series(apply.current(project), repo)
    pairs = enumerate(zip(old, commits, strict=False))
    same = next((n for n, (a, b) in pairs if a.content != b.content), min(len(old), len(commits)))
    if same < max(len(old), len(commits)):
        console.say(f"The series has changed since the rebase began, from patch {same + 1} on")
    if same < progress.done:
        same = same if same and progress.verdicts[same - 1].head else 0
        progress.head = progress.verdicts[same - 1].head if same else repo("rev-parse", base.TAG)
        progress.done = same
    progress.verdicts[same:] = map(PatchVerdict.of, commits[same:])
    rebase.save(progress)
    mended = progress.done == len(commits) == len(old) == same  # After a refusal in `_finish`.
    moved = repo.resolve("HEAD") != progress.head and not mended
    if moved or (not mended and (uncommitted_in(repo) or operation_in(repo))):
        moving.with_backup(repo, progress.head)
    _follow_settings(project, rebase, progress)
    return progress, commits


def _take_back(
    project: Project, rebase: Rebase, progress: Progress, old: list[Commit]
) -> conflict.Dealt | None:
    with soundness.examining(rebase.repo, project, old) as sound:
        did = conflict.take_back(
            rebase.repo,
            old[progress.done],
            progress.head,
            _how(rebase, progress),
            lambda tip: list(map(str, sound.flaws(tip, progress.done + 1))),
        )
    if did is conflict.Dealt.RESOLVED and progress.conflict:
        resolved = rebase.repo.commits(f"{progress.head}..HEAD")[0]
        Resolutions.of(project, rebase.folder).keep(rebase.repo, progress.conflict, resolved.tree)
    return did


def _follow_settings(project: Project, rebase: Rebase, progress: Progress) -> None:
    settings = new_pin.settings_key(project.pin)
    if progress.settings not in ("", settings):
        saved = backup.new_folder(project, "pin")
        shutil.copytree(rebase.folder / "pin", saved, dirs_exist_ok=True)
        with files.staged(rebase.folder / "pin") as stage:
            new_pin.derive(project.pin, NewBase.of(rebase.pin, progress.day), stage)
        console.say(f"The pin's settings have changed; those carried before are in {saved}")
        progress.settings = settings


def _require_same_target(project: Project, rebase: Rebase, progress: Progress, to: str) -> None:
    pin = rebase.pin
    same_words = target.spelling(to) == progress.to
    if same_words and not Path(progress.to).is_absolute():
        return  # A release does not change, and `latest` means the one that was begun.
    if same_words and pin.config.git and not target.split_clone(to):
        console.warn(f"{to} is gone; the rebase stays on {pin.config.git.commit[:12]}")
        return
    now = target.find(to, project.pin.config.version).as_pin(pin.folder)
    if same_words and pin.config.git and now.base_key != pin.base_key:
        console.warn(f"{to} has moved on; the rebase stays on {pin.config.git.commit[:12]}")
    elif now.base_key != pin.base_key:
        raise SeriesError(
            f"the rebase in {rebase.folder} is to {progress.to}"
            + (", which has changed since" if same_words else f", and {to} is another source"),
            f"Either {rebase.how_to_go_on(progress)}.",
        )


def _how(rebase: Rebase, progress: Progress) -> str:
    return (
        f"In {rebase.repo.path}, resolve it, `git add` the files and run "
        "`git cherry-pick --continue` (`--skip` drops the patch). "
        f"Then {rebase.how_to_go_on(progress)}."
    )


def _flaws_of_whole(
    repo: Git, verdicts: list[PatchVerdict], sound: soundness.Soundness
) -> list[str]:
    """A patch may use what a later one defines, and that one may have been dropped since."""
    if all(verdict.outcome == Outcome.CLEAN for verdict in verdicts):
        return []  # `survey.carry` has just examined this very tree.
    if not (flaws := sound.flaws("HEAD", len(verdicts))):
        return []
    heads = {n: v.head for n, v in enumerate(verdicts) if v.head and not v.upstream}
    for index, own in sound.by_patch(heads, len(verdicts)).items():
        verdicts[index].set_broken(own)
    return list(map(str, flaws))


def _advance(
    project: Project, rebase: Rebase, progress: Progress, commits: list[Commit]
) -> SeriesError | None:
    """Carry patches up to one that conflicts or is broken, and return the error that says so."""
    repo = rebase.repo
    verdicts = progress.verdicts
    merge = Resolutions.of(project, rebase.folder) if progress.merge else None
    with soundness.examining(repo, project, commits) as sound:
        at = progress.done = survey.carry(repo, commits, verdicts, progress.done, sound, merge)
        progress.head = repo("rev-parse", "HEAD")
        if at < len(commits):
            survey.look_ahead(repo, commits, verdicts, at, sound, merge)
            conflict.hand_over(repo, survey.relocated(repo, commits, at).commit)
            if verdicts[at].outcome == Outcome.CONFLICT:
                progress.conflict = resolutions.identify(repo, commits[at])
            progress.stopped = True
        else:
            flaws = _flaws_of_whole(repo, verdicts, sound)
    rebase.save(progress)
    if not progress.stopped:
        return (
            SeriesError(
                f"the series does not hold together:{console.bullets(flaws)}",
                f"In {repo.path}, mend that and commit it, or use `git rebase -i base`. "
                f"Then {rebase.how_to_go_on(progress)}.",
            )
            if flaws
            else None
        )
    patch = f'patch {at + 1}, "{commits[at].subject}",'
    if verdicts[at].outcome == Outcome.BROKEN:
        hint = f"{_how(rebase, progress)} {examine.how_to_accept(project.pin)}"
        return SeriesError(f"{patch} applies, but does not hold together", hint)
    where = console.some(verdicts[at].files)
    return SeriesError(f"{patch} conflicts in {where}", _how(rebase, progress))


def _finish(project: Project, rebase: Rebase, result: Path, progress: Progress) -> int:
    repo = rebase.repo
    start = repo("rev-parse", base.TAG)
    conflict.require_on_branch(repo, start)
    commits = repo.commits(f"{start}..HEAD")
    patches = mailbox.write(repo, commits)
    exportable.verify(repo, start, commits, patches)
    # A run that was then cut short may have made it.
    made = result.is_dir() and Pin.load(result).config == rebase.pin.config
    if not (made and list(patch_files.by_name(result).values()) == patches):
        with landing.staged(project, result, update=progress.update) as stage:
            shutil.copytree(rebase.folder / "pin", stage, dirs_exist_ok=True)
            patch_files.store(stage, patches)
    if progress.lead:
        landing.lead(project, result)
    Resolutions.of(project, rebase.folder).share()
    ours = repo("for-each-ref", "--format=%(refname)", _OLD_SERIES, conflict.RESOLVED).split()
    if work := uncommitted_in(repo) + hidden_work_in(repo, *ours):
        saved = backup.move_aside(project, rebase.folder)
        console.warn(f"the rebase's repository is kept in {saved}, for:{console.bullets(work)}")
    else:
        files.remove(rebase.folder)
    return len(patches)


def give_up(project: Project, to: str, name: str | None) -> Path:
    """Move a stopped rebase among the backups, and return its new folder."""
    with project.locked():
        if not (rebase := _find(project, to, name)):
            name = name or target.find(to, project.pin.config.version).version
            if not (rebase := _find(project, to, name)):
                raise UsageError(f"no rebase to {name} is under way")
        return backup.move_aside(project, rebase.folder)
