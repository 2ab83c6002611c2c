"""Making and refreshing the checkout, never at the cost of the user's work."""

from msgspec.structs import replace

from vllm_series.pins.project import Project
from vllm_series.series import following, messages, patch_files
from vllm_series.series.checkout import backup, base, ignored, moving
from vllm_series.series.checkout.state import (
    BRANCH,
    FORMAT,
    Checkout,
    Synced,
    ignored_in,
    record_of,
    uncommitted_in,
)
from vllm_series.system import console, files, formats, hints
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import Git


def ensure(project: Project) -> Checkout:
    """Return the checkout. It is made or refreshed first, unless that would lose work."""
    checkout = Checkout(project)
    if not checkout.exists or checkout.synced.switching or checkout.series_changed():
        with project.locked():
            if sync(checkout) and checkout.series_changed():
                console.warn(
                    f"{project.pin.folder} has changed, but the checkout holds work of yours "
                    f"and is used as it stands; see {hints.command('status')}"
                )
    return checkout


def current(project: Project) -> Checkout:
    """Return the checkout for a verdict or a product.

    Those must not come from an older series, nor depend on a file that no patch would hold.
    """
    with project.locked():
        checkout = Checkout(project)
        work = sync(checkout)
        if checkout.series_changed():
            raise SeriesError(
                f"{project.pin.folder} has changed, and the checkout cannot follow it because it "
                f"holds work of yours:{console.bullets(work)}",
                f"Move or stash that work. Or run {hints.command('apply', force=True)}, which "
                "saves it under a backup ref and takes the new patch files.",
            )
        ignored.require_none_needed(checkout)
        return checkout


def unpatched(checkout: Checkout) -> Git:
    """Return a second tree that is exactly the release.

    It is the harness's own. If someone has changed it, it is moved among the backups first.
    """
    project = checkout.project
    commit = checkout.synced.base
    repo = Git(project.work / "base")

    def head() -> str | None:
        return repo.resolve("HEAD") if (repo.path / ".git").exists() else None

    if head() != commit or _edited(repo):
        with project.locked():
            save_edited_base(project)
            if head() != commit:
                with files.staged(repo.path) as stage:
                    base.repository(project.pin).clone(stage)("checkout", "-q", "--detach", commit)
    return repo


def _edited(repo: Git) -> bool:
    moved = repo.resolve("HEAD") != repo.resolve(base.TAG)
    return moved or bool(uncommitted_in(repo) or ignored_in(repo))


def save_edited_base(project: Project) -> None:
    repo = Git(project.work / "base")
    if (repo.path / ".git").exists() and repo.resolve("HEAD") and _edited(repo):
        saved = backup.move_aside(project, repo.path)
        console.warn(f"{repo.path} was not the release any more; it is now in {saved}")


def sync(checkout: Checkout) -> list[str]:
    """Bring the checkout up to date unless it holds work; return that work."""
    project = checkout.project
    patch_files.finish_storing(project.pin.folder)
    if not checkout.exists:
        _create(project)
        return []
    if checkout.synced.switching:
        console.say("Finishing a refresh that was cut short")
        for stale in (checkout.path / ".git").rglob("*.lock"):
            stale.unlink()
        cut = checkout.synced
        switch(checkout, replace(cut, switching=""), cut.switching, force=True)
    work = checkout.work()
    if not checkout.series_changed():
        return work
    target = applied(checkout.git, project)
    if work and target.tip == checkout.synced.tip:  # The same series is stored in another way.
        checkout.record(target)
    elif not work:
        switch(checkout, target, target.tip, force=False, start=checkout.synced.tip)
    elif _holds_same_commits(checkout, target):  # As after an export that was cut short.
        adopt(checkout, target)
        return checkout.work()
    return work


def _create(project: Project) -> None:
    following.load(project.pin)  # Refuse bad numbering before any download.
    source = base.repository(project.pin)
    with files.staged(project.checkout) as stage:
        repo = source.clone(stage)
        target = applied(repo, project)
        repo("checkout", "-q", "-B", BRANCH, target.tip)
        formats.save(record_of(stage), target)


def applied(repo: Git, project: Project) -> Synced:
    """Store the pin's series in `repo` as commits, without moving any ref."""
    patches = following.load(project.pin)
    source = base.repository(project.pin)
    start = source("rev-parse", base.TAG)
    if repo.resolve(start) is None:
        repo("fetch", "-q", "--no-tags", source.path, base.TAG)
    tip = [start, *following.apply(repo, project.pin, start)][-1]
    return Synced(FORMAT, project.pin.base_key, start, patch_files.digest(patches), tip)


def _holds_same_commits(checkout: Checkout, target: Synced) -> bool:
    settled = not checkout.operation() and checkout.on_branch()
    return settled and _same_commits(checkout.git, "HEAD", target.tip)


def _same_commits(repo: Git, ours: str, theirs: str) -> bool:
    """Whether two branches would give the same patch files."""
    first, second = (
        [(*commit.content[:-1], messages.tidy(commit.message)) for commit in repo.commits(tip)]
        for tip in (ours, theirs)
    )
    return first == second


def adopt(checkout: Checkout, target: Synced) -> None:
    """Move the branch to the reproducible ids of the same commits; no file changes.

    If the user has made another commit meanwhile, the branch stays.
    """
    repo = checkout.git
    branch = f"refs/heads/{BRANCH}"
    head = repo("rev-parse", branch)
    if _same_commits(repo, head, target.tip):
        repo.run("update-ref", "-m", "vllm-series: export", branch, target.tip, head, check=False)
    checkout.record(target)


def switch(
    checkout: Checkout, target: Synced, head: str, *, force: bool, start: str | None = None
) -> None:
    """Check out `head` and record `target`. Without `force`, the branch must be at `start`."""
    repo = checkout.git
    before = checkout.synced
    checkout.record(replace(target, switching=head))
    if force:
        moving.with_backup(repo, head)
    else:
        try:
            moving.gently(repo, start or repo("rev-parse", "HEAD"), head)
        except moving.InTheWayError:
            checkout.record(before)
            raise
    repo("update-ref", base.TAG, target.base)
    checkout.record(target)


def apply(project: Project, *, force: bool = False) -> Checkout:
    """Make the checkout exactly the pin's series, or say what is in the way."""
    with project.locked():
        checkout = Checkout(project)
        work = sync(checkout)
        if work and not force:
            raise SeriesError(
                f"{checkout.path} holds work of yours and was left alone:{console.bullets(work)}",
                f"To keep it, commit it and run {hints.command('export')}. Or run "
                f"{hints.command('apply', force=True)}, which saves it under a backup ref and "
                "starts afresh.",
            )
        if work:
            target = applied(checkout.git, project)
            switch(checkout, target, target.tip, force=True)
        return checkout
