"""Whether patches that applied as text still hold together on the new release."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property

from vllm_series.checks.static import definitions, examine
from vllm_series.checks.static.definitions import Definition
from vllm_series.checks.static.reading import Flaw
from vllm_series.pins.project import Project
from vllm_series.pysource import source
from vllm_series.series.checkout import base
from vllm_series.system import files
from vllm_series.system.git import Commit, Git, decode

_PACKAGE = ":(glob)vllm/**/*.py"


class Soundness:
    """Patches are known by their index in `commits`, which is the series on its old release."""

    def __init__(
        self, repo: Git, commits: Sequence[Commit], checker: examine.StaticChecker
    ) -> None:
        self._repo = repo
        self._commits = commits
        self._examiner = checker
        self._names: dict[int, set[str]] = {}

    def defines(self, index: int, flaw: Flaw) -> bool:
        """Say whether a patch defines what `flaw` misses."""
        if index not in self._names:
            old = self._commits[index].parents[0]
            new = self._commits[index].id
            paths = filter(source.in_package, self._repo.changed(old, new))
            found = (definitions.introduced(self._repo, old, new, path) for path in paths)
            self._names[index] = set().union(*found)
        return flaw.name.rpartition(".")[2] in self._names[index]

    def flaws(self, head: str, to_come: int) -> list[Flaw]:
        """Return what is wrong in `head`, and is not mended by a patch from index `to_come` on."""
        later = range(to_come, len(self._commits))
        return [
            flaw
            for flaw in self._examiner.new_flaws(base.TAG, head, self._gone)
            if source.in_package(flaw.path) and not any(self.defines(n, flaw) for n in later)
        ]

    def by_patch(self, heads: Mapping[int, str], to_come: int) -> dict[int, list[Flaw]]:
        """Blame the last head's flaws. `heads` has the new commit of each patch, in order."""
        found = defaultdict(list)
        commits = list(heads.values())
        if commits and (flaws := self.flaws(commits[-1], to_come)):
            for number, flaw in self._examiner.blame(base.TAG, commits, flaws, self._gone):
                found[list(heads)[number - 1]].append(flaw)
        return dict(found)

    @cached_property
    def _gone(self) -> set[Definition]:
        """The attributes that the series reads, and that the new release never mentions.

        The checker misses those that are read from an object whose type it does not know.
        """
        if not self._commits:
            return set()
        old = self._commits[0].parents[0]
        tip = self._commits[-1].id
        diff = decode(self._repo.run("diff-tree", "-p", "-U0", old, tip, "--", _PACKAGE).stdout)
        read = set(re.findall(r"\.([A-Za-z_]\w*)", "\n".join(re.findall(r"(?m)^\+.*", diff))))
        # Most are in the files that the series changes, and a search for fewer words is quicker.
        for path in filter(source.in_package, self._repo.changed(old, tip)):
            read -= source.names(self._repo.read(base.TAG, path) or b"")
        missing = read - set(self._grep(read, base.TAG, "--only-matching", "-h"))
        paths = (name.partition(":")[2] for name in self._grep(missing, tip, "-l"))
        texts = (self._repo.read(tip, path) for path in paths)
        return {one for text in texts for one in definitions.of(text) if one.name in missing}

    def _grep(self, words: set[str], revision: str, *options: str) -> list[str]:
        if not words:
            return []
        pattern = rf"\b({'|'.join(sorted(words))})\b"
        command = ("grep", "--perl-regexp", *options, "-e", pattern, revision, "--", _PACKAGE)
        return decode(self._repo.run(*command, check=False).stdout).splitlines()


@contextmanager
def examining(repo: Git, project: Project, commits: Sequence[Commit]) -> Iterator[Soundness]:
    with (
        files.temporary() as folder,
        examine.checker(repo, project, folder / "vllm", within=source.PACKAGE) as checker,
    ):
        yield Soundness(repo, commits, checker)
