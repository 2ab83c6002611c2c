"""`make import`: commits from a fork, with their authors, dates and messages."""

from collections.abc import Sequence
from pathlib import Path

from vllm_series.checkout import apply, export, rewrite
from vllm_series.checkout.pick import pick, undo
from vllm_series.checkout.state import Checkout
from vllm_series.patchfiles import mailbox
from vllm_series.pins.project import Project
from vllm_series.system import console, hints
from vllm_series.system.errors import SeriesError, UsageError
from vllm_series.system.git import Commit, Git

MAX_COMMITS = 1000


def import_range(project: Project, fork: Path, revisions: str, drop: str) -> int:
    """Add the commits to the checkout; return how many."""
    originals = _commits(fork, revisions)
    start = originals[0].parents[0]
    local = [*project.pin.config.local_paths, *filter(None, map(str.strip, drop.split(",")))]
    with project.locked():
        checkout = apply.ensure(project)
        export.require_settled(checkout)
        if edits := checkout.uncommitted():
            message = f"{checkout.path} holds uncommitted work:{console.bullets(edits)}"
            raise SeriesError(message, "Commit or stash it, then import again.")
        tree = apply.scratch_tree(checkout, "import")
        with rewrite.filtered(fork, start, originals[-1].id, local) as clone:
            commits = _without_history(clone, start, tree)
        return _add(checkout, tree, list(zip(originals, commits, strict=True)))


def _commits(fork: Path, revisions: str) -> list[Commit]:
    repo = Git.open(fork)
    names = revisions.split("..")
    if len(names) != 2 or not names[0] or names[1].startswith("."):
        raise UsageError(
            f"{hints.option('range', revisions)} is not of the form a..b",
            "Write the range as OLD..NEW. For the one commit c, that is c~1..c.",
        )
    ends = [repo.resolve(name or "HEAD") for name in names]
    if None in ends:
        raise UsageError(f"{fork} has no commit {names[ends.index(None)]!r}")
    commits = repo.commits(f"--max-count={MAX_COMMITS + 1}", f"{ends[0]}..{ends[1]}")
    if not 1 <= len(commits) <= MAX_COMMITS:
        size = f"more than the limit of {MAX_COMMITS} commits" if commits else "no commit"
        raise SeriesError(f"{revisions} holds {size}", "Write the range as OLD..NEW.")
    export.require_plain(repo, commits)
    repo.download_missing(commits[0].parents[0], *(commit.id for commit in commits))
    return commits


def _without_history(clone: Git, start: str, into: Git) -> list[str]:
    """Copy the rewritten commits onto a parentless twin of `start`: the rest of the fork stays."""
    chain: list[str] = []
    for c in [*clone.commits("-1", start), *clone.commits(f"{start}..{rewrite.BRANCH}")]:
        parent = chain[-1] if chain else None
        chain.append(
            clone.commit_tree(c.tree, parent, c.message, name=c.name, email=c.email, date=c.date)
        )
    clone("update-ref", rewrite.BRANCH, chain[-1])
    into("fetch", "-q", "--no-tags", clone.path, rewrite.BRANCH)
    return chain[1:]


def _add(checkout: Checkout, tree: Git, commits: Sequence[tuple[Commit, str]]) -> int:
    """Try it all in a scratch tree, so that the checkout changes in one step or not at all."""
    head = checkout.git("rev-parse", "HEAD")
    tree("checkout", "-q", "--force", "--detach", head)
    for original, commit in commits:
        picked = pick(tree, commit)
        if picked.empty:
            console.say(f"Left out {original.label}: it is local to the fork, or here already")
        elif picked.conflicts:
            undo(tree)
            checkout.git("fetch", "-q", "--no-tags", tree.path, commits[-1][1])
            first, last = commits[0][1][:12], commits[-1][1][:12]
            raise SeriesError(
                f"{original.label} conflicts in {console.some(picked.conflicts)}",
                "Nothing was imported. If those files belong only in the fork, name them in "
                f"{hints.option('drop')}. Otherwise resolve it in the checkout: "
                f"`git cherry-pick {first}~1..{last}`.",
            )
    added = tree.commits(f"{head}..HEAD")
    export.verify(tree, head, added, mailbox.write(tree, added))
    if added:
        checkout.git("fetch", "-q", "--no-tags", tree.path, "HEAD")
        apply.switch(checkout, checkout.synced, added[-1].id, force=False)
    return len(added)
