"""How much of a patch the new release has already."""

from vllm_series.series.checkout import base
from vllm_series.system.git import Commit, Git, decode

# From this share on, upstream has probably made the same change in other words.
MOST = 0.8


def count(old: str, patched: str, upstream: str) -> tuple[int, int]:
    """Return how many new lines a patch gives a file, and how many of those upstream's file has."""
    before, after, release = (
        {" ".join(line.split()) for line in text.splitlines()} for text in (old, patched, upstream)
    )
    lines = after - before - {""}
    return len(lines), len(lines & release)


def upstream_share(repo: Git, commit: Commit) -> float:
    """Return the share of the patch's new lines that are in the same file of the new release."""
    revisions = (commit.parents[0], commit.id, base.TAG)
    counts = [
        count(*(decode(repo.read(revision, path) or b"") for revision in revisions))
        for path in repo.changed(commit.parents[0], commit.id)
    ]
    new = sum(lines for lines, _ in counts)
    return round(sum(found for _, found in counts) / new, 2) if new else 0
