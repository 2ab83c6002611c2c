"""git-filter-repo, only ever in a disposable clone and only on the commits named.

It resets the work tree that it runs in, and without --refs it would rewrite all history,
which changes the ids of upstream's signed commits.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from vllm_series.system import files, process
from vllm_series.system.git import Git

BRANCH = "refs/heads/vllm-series-rewritten"


@contextmanager
def filtered(
    source: Path, start: str, end: str, drop: Sequence[str], *options: str
) -> Iterator[Git]:
    """A clone of `source` whose BRANCH is start..end without the paths in `drop`.

    No commit is pruned, so the new ones pair with the old; some may have become empty.
    """
    with files.temporary() as folder:
        clone = Git(folder)
        clone("clone", "-q", "--bare", "--shared", "--template=", "--", source, ".")
        clone("update-ref", BRANCH, end)
        paths = [f"--path{'-glob' if set(path) & set('*?[') else ''}={path}" for path in drop]
        command = [
            *(sys.executable, "-m", "git_filter_repo", "--force", "--quiet"),
            *("--preserve-commit-hashes", "--prune-empty=never", "--prune-degenerate=never"),
            *(*paths, *(["--invert-paths"] if paths else []), *options),
            *("--refs", f"{start}..{BRANCH}"),
        ]
        harness = str(Path(__file__).resolve().parents[3])
        process.run(command, cwd=clone.path, env=clone.env | {"PYTHONPATH": harness})
        yield clone
