"""Whether patches that applied as text still hold together on the new release."""

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property

from vllm_series.checks.static import definitions, examine
from vllm_series.checks.static.definitions import Definition
from vllm_series.checks.static.reading import Flaw
from vllm_series.checks.static.ty import Rule
from vllm_series.pins.project import Project
from vllm_series.pysource import source
from vllm_series.series.checkout import base
from vllm_series.system import files
from vllm_series.system.git import Commit, Git, decode

_PACKAGE = ":(glob)vllm/**/*.py"


_FLAG = r'(?<=")--[a-z][a-z0-9-]+(?=")'
# Where the flags of `vllm serve` are defined.
_WITH_FLAGS = ("vllm/engine", ":(glob)vllm/entrypoints/**/*args*.py")


def _imported_or_called(node: ast.AST) -> list[str]:
    match node:
        case ast.ImportFrom(module, names):
            return [*(module or "").split("."), *(alias.name for alias in names)]
        case ast.Call(ast.Name(name)):
            return [name]
    return []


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

    @cached_property
    def _own_names(self) -> dict[str, int]:
        """The modules, functions and classes that only the series has, each with its one patch."""
        makers: dict[str, set[int]] = defaultdict(set)
        for index, commit in enumerate(self._commits):
            for path in filter(source.in_package, self._repo.changed(commit.parents[0], commit.id)):
                old, new = (self._repo.read(end, path) for end in (commit.parents[0], commit.id))
                before, after = (
                    {getattr(node, "name", "") for node in source.parse(text).body}
                    for text in (old, new)
                )
                for name in (after - before | ({source.stem(path)} if old is None else set())) - {
                    ""
                }:
                    makers[name].add(index)
        known = set(self._grep(set(makers), base.TAG, "--only-matching", "-h"))
        return {name: min(by) for name, by in makers.items() if len(by) == 1 and name not in known}

    def uses(self, index: int, left_out: Collection[int]) -> dict[str, int]:
        """Return the files in which a patch imports or calls what an earlier one alone defines."""
        if not any(other < index for other in left_out):
            return {}
        commit = self._commits[index]
        found = {}
        for path in filter(source.in_package, self._repo.changed(commit.parents[0], commit.id)):
            added = source.changed_lines(self._repo, commit.parents[0], commit.id, path)[1]
            for node in ast.walk(source.parse(self._repo.read(commit.id, path))):
                for name in (
                    _imported_or_called(node) if getattr(node, "lineno", 0) in added else ()
                ):
                    if (maker := self._own_names.get(name, index)) < index and maker in left_out:
                        found[path] = maker
        return found

    def _flags_in(self, revision: str) -> set[str]:
        query = ("grep", "--perl-regexp", "-oh", "-e", _FLAG, revision, "--", *_WITH_FLAGS)
        return set(decode(self._repo.run(*query, check=False).stdout).split())

    @cached_property
    def _doubled_flags(self) -> set[str]:
        """The flags that the series and the new release have each added, in any file."""
        if not self._commits:
            return set()
        old, tip = self._commits[0].parents[0], self._commits[-1].id
        ours = self._flags_in(tip) - self._flags_in(old)
        return ours & self._flags_in(base.TAG) if ours else set()

    def _doubled_in(self, head: str) -> list[Flaw]:
        found = []
        for path in self._repo.changed(base.TAG, head) if self._doubled_flags else ():
            old, new = (decode(self._repo.read(end, path) or b"") for end in (base.TAG, head))
            for flag in self._doubled_flags if source.in_package(path) else ():
                if new.count(f'"{flag}"') > old.count(f'"{flag}"'):
                    line = new.count("\n", 0, new.rindex(f'"{flag}"')) + 1
                    found.append(Flaw(path, Rule.NAME, flag, line, f"the release has {flag} too"))
        return found

    def flaws(self, head: str, to_come: int) -> list[Flaw]:
        """Return what is wrong in `head`, and is not mended by a patch from index `to_come` on."""
        later = range(to_come, len(self._commits))
        found = [
            flaw
            for flaw in self._examiner.new_flaws(base.TAG, head, self._gone)
            if source.in_package(flaw.path) and not any(self.defines(n, flaw) for n in later)
        ]
        return list(dict.fromkeys([*found, *self._doubled_in(head)]))

    def by_patch(self, heads: Mapping[int, str], to_come: int) -> dict[int, list[Flaw]]:
        """Blame the last head's flaws. `heads` has the new commit of each patch, in order."""
        found = defaultdict(list)
        commits = list(heads.values())
        flaws = self.flaws(commits[-1], to_come) if commits else []
        for flaw in [flaw for flaw in flaws if flaw.name in self._doubled_flags]:
            flaws.remove(flaw)
            with_it = (n for n, head in heads.items() if flaw in self._doubled_in(head))
            found[next(with_it, list(heads)[-1])].append(flaw)
        if flaws:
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
