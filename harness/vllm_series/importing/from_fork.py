"""`import --from`: commits from a fork, with their authors, dates and messages."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from fnmatch import fnmatchcase
from pathlib import Path

from vllm_series.pins.project import Project
from vllm_series.series import mailbox, messages, trailers
from vllm_series.series.checkout import apply, exportable, rewrite, scratch
from vllm_series.series.checkout.pick import pick, undo
from vllm_series.series.checkout.state import Checkout
from vllm_series.series.checkout.straighten import straightened
from vllm_series.system import console, hints
from vllm_series.system.errors import SeriesError, UsageError
from vllm_series.system.git import Commit, Git

MAX_COMMITS = 1000


class Dropped:
    """The paths that an import leaves out: the pin's `local_paths`, and those the user names."""

    def __init__(self, project: Project, drop: str) -> None:
        named = [path.strip().removeprefix("./").strip("/") for path in drop.split(",")]
        self.unused = set(filter(None, named))
        self.patterns = [*project.pin.config.local_paths, *sorted(self.unused)]

    def matches(self, path: str) -> bool:
        hits = {
            pattern
            for pattern in self.patterns
            if fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern.rstrip('/')}/*")
        }
        self.unused -= hits
        return bool(hits)

    def require_all_used(self) -> None:
        """A misspelt path would let in the very files that it was meant to keep out."""
        if self.unused:
            raise SeriesError(
                f"{hints.option('drop', ','.join(sorted(self.unused)))} matches nothing",
                "Nothing was imported. Write each path from the top of the tree.",
            )


def ready_checkout(project: Project) -> Checkout:
    checkout = apply.current(project)
    exportable.require_settled(checkout)
    if edits := checkout.uncommitted():
        message = f"{checkout.path} holds uncommitted work:{console.bullets(edits)}"
        raise SeriesError(message, "Commit or stash it, then import again.")
    return checkout


def add(checkout: Checkout, head: str, tip: str) -> int:
    """Move the checkout from `head` to `tip` if `export` would take those commits; count them."""
    added = checkout.git.commits(f"{head}..{tip}")
    patches = mailbox.write(checkout.git, added)
    exportable.verify(checkout.git, head, added, patches)
    for commit, patch in zip(added, patches, strict=True):
        if exportable.conflict_markers(patch.data):
            raise SeriesError(f"{commit.label} adds conflict markers", "Nothing was imported.")
    if added:
        apply.switch(checkout, checkout.synced, tip, force=False, start=head)
    return len(added)


def import_range(
    project: Project, fork: Path, revisions: str, drop: str, *, backport: bool = False
) -> int:
    """Add the commits to the checkout; return how many."""
    repo = Git.open(fork)
    dropped = Dropped(project, drop)
    start, commits = _commits(repo, revisions)
    # Straightening gives a commit another id, and keeps its date and message.
    origins = {(c.date, c.subject): c.id for c in commits} if backport else None
    if dropped.unused:
        touched = repo.names(
            "log", "--format=", "--name-only", "--no-renames", "-m", revisions, "--"
        )
        for path in {*touched, *repo.names("ls-tree", "-r", "--name-only", commits[-1].id)}:
            dropped.matches(path.lstrip("\n"))
        dropped.require_all_used()
    with project.locked(), ExitStack() as stack:
        checkout = ready_checkout(project)
        if any(len(commit.parents) > 1 for commit in commits):
            repo = stack.enter_context(straightened(repo, start, commits))
            if not (commits := repo.commits(f"{start}..HEAD")):
                return 0
        folder = project.work / "trees" / "import"
        tree = stack.enter_context(scratch.tree(checkout.git, folder, keep=True))
        # git-filter-repo takes a pattern with a wildcard for files alone.
        patterns = [*dropped.patterns, *(f"{p}/*" for p in dropped.patterns if "*" in p)]
        with rewrite.filtered(repo.path, start, commits[-1].id, patterns) as clone:
            copies = _without_history(clone, start, tree, origins)
        return _pick_all(checkout, tree, list(zip(commits, copies, strict=True)))


def _commits(repo: Git, revisions: str) -> tuple[str, list[Commit]]:
    """Return the commit that the range builds on, and the range's commits."""
    names = revisions.split("..")
    if len(names) != 2 or not names[0] or names[1].startswith("."):
        raise UsageError(
            f"{hints.option('range', revisions)} is not of the form a..b",
            "Write the range as OLD..NEW. For the one commit c, that is c~1..c.",
        )
    old, new = (repo.resolve(name or "HEAD") for name in names)
    if old is None or new is None:
        raise UsageError(f"{repo.path} has no commit {names[old is not None]!r}")
    commits = repo.commits(f"--max-count={MAX_COMMITS + 1}", f"{old}..{new}")
    if not 1 <= len(commits) <= MAX_COMMITS:
        size = f"more than the limit of {MAX_COMMITS} commits" if commits else "no commit"
        raise SeriesError(f"{revisions} holds {size}", "Write the range as OLD..NEW.")
    if not commits[0].parents or not repo.succeeds("merge-base", old, new):
        raise SeriesError(f"{commits[0].label} is a root commit", "Start the range after it.")
    start = repo("merge-base", old, new)
    repo.download_missing(start, *{name for c in commits for name in (c.id, *c.parents)})
    return start, commits


def _without_history(
    clone: Git, start: str, into: Git, origins: Mapping[tuple[str, str], str] | None
) -> list[str]:
    """Copy the rewritten commits onto a parentless twin of `start`: the rest of the fork stays.

    With `origins`, the id for each date and subject, they are marked as backports.
    """
    chain: list[str] = []
    for commit in [*clone.commits("-1", start), *clone.commits(f"{start}..{rewrite.BRANCH}")]:
        message = messages.storable(commit.message)
        if chain and message != messages.tidy(commit.message):
            console.say(f'Adjusted the message of "{commit.subject}" to fit a patch file')
        if chain and origins is not None:
            message = trailers.as_backport(message, origins.get((commit.date, commit.subject), ""))
        chain.append(clone.copy(commit, chain[-1] if chain else None, message=message))
    clone("update-ref", rewrite.BRANCH, chain[-1])
    into("fetch", "-q", "--no-tags", clone.path, rewrite.BRANCH)
    return chain[1:]


def _pick_all(checkout: Checkout, tree: Git, commits: Sequence[tuple[Commit, str]]) -> int:
    """Try it all in a scratch tree, so that the checkout changes in one step or not at all."""
    head = checkout.git("rev-parse", "HEAD")
    tree("fetch", "-q", checkout.path, "HEAD")
    tree("checkout", "-q", "--force", "--detach", head)
    for original, commit in commits:
        picked = pick(tree, commit)
        if picked.empty:
            console.say(f"Left out {original.label}: it is local to the fork, or here already")
        elif picked.conflicts:
            undo(tree)
            checkout.git("fetch", "-q", "--no-tags", tree.path, commits[-1][1])
            first = commits[0][1][:12]
            last = commits[-1][1][:12]
            raise SeriesError(
                f"{original.label} conflicts in {console.some(picked.conflicts)}",
                "Nothing was imported. If those files belong only in the fork, name them in "
                f"{hints.option('drop')}. Otherwise resolve it in the checkout: "
                f"`git cherry-pick {first}~1..{last}`.",
            )
    checkout.git("fetch", "-q", "--no-tags", tree.path, "HEAD")
    return add(checkout, head, tree("rev-parse", "HEAD"))
