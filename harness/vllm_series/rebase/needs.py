"""Whether a patch needs an earlier one that had to be left out.

The new release plays no part here. A patch needs another if, on the old release, its change to
some file cannot be made without the other's.
"""

from collections.abc import Sequence

from vllm_series.system import files
from vllm_series.system.git import Commit, Git


class LeftOut:
    def __init__(self, repo: Git) -> None:
        self._repo = repo
        # For each file that a left-out patch touches: its content without those patches, and the
        # number of the last of them.
        self._without: dict[str, bytes | None] = {}
        self._number: dict[str, int] = {}

    def add(self, number: int, commit: Commit) -> None:
        for name in self._repo.changed(commit.parents[0], commit.id):
            if name not in self._without:
                self._without[name] = self._repo.read(commit.parents[0], name)
            self._number[name] = number

    def keep(self, commits: Sequence[Commit]) -> None:
        for commit in commits:
            self._without |= {n: m for n, m in self._merged(commit).items() if m is not None}

    def needed_by(self, commit: Commit) -> dict[str, int]:
        """Return the files in which `commit` needs a left-out patch, with that patch's number."""
        return {
            name: self._number[name]
            for name, merged in self._merged(commit).items()
            if merged is None or merged == self._without[name]
        }

    def _merged(self, commit: Commit) -> dict[str, bytes | None]:
        names = self._repo.changed(commit.parents[0], commit.id) if self._without else []
        return {name: self._merge(commit, name) for name in names if name in self._without}

    def _merge(self, commit: Commit, name: str) -> bytes | None:
        """Return the file with only the kept patches and `commit`; None if that conflicts."""
        before, after = (self._repo.read(c, name) for c in (commit.parents[0], commit.id))
        with files.temporary() as folder:
            paths = [folder / side for side in ("ours", "base", "theirs")]
            for path, content in zip(paths, (self._without[name], before, after), strict=True):
                if content is None:
                    return None
                path.write_bytes(content)
            done = self._repo.run("merge-file", "--stdout", *paths, check=False)
        return None if done.returncode else done.stdout
