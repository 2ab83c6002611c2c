"""How much of a patch the new release has already."""

from vllm_series.checkout import base
from vllm_series.system.git import Commit, Git

# From this share on, upstream has probably made the same change in other words.
MOST = 0.8


def upstream_share(repo: Git, commit: Commit) -> float:
    """Return the share of the patch's new lines that are in the same file of the new release."""
    new = found = 0
    for path in repo.changed(commit.parents[0], commit.id):
        before, after, release = (
            {b" ".join(line.split()) for line in (repo.read(revision, path) or b"").splitlines()}
            for revision in (commit.parents[0], commit.id, base.TAG)
        )
        lines = after - before - {b""}
        new += len(lines)
        found += len(lines & release)
    return round(found / new, 2) if new else 0
