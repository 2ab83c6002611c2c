"""Ranking upstream's test files by how much they bear on a change. Nothing is run.

Each touched definition ranks the files by the clues that lead from it to them. A clue that fits few
files counts for more than one that fits many. The rankings are then merged, so that every
definition has its best files before any has its lesser ones.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import PurePosixPath

from vllm_series.checks.upstream import ci_map
from vllm_series.pysource import equivalence, source, touched
from vllm_series.pysource.own_tests import is_test_file
from vllm_series.pysource.package import Sources
from vllm_series.pysource.touched import Symbol
from vllm_series.system.git import Git

# What a clue counts for, beside one that leads straight from the touched definition.
_THROUGH_CALLER = 0.5
_THROUGH_HELPER = 0.8
_MAP = 0.3
# What is left of a file's score if it looks as if most of it cannot run here.
_UNLIKELY_TO_RUN = 0.4
_CALLER_HOPS = 2
_MOST_CALLERS = 12
# Each definition chooses at most this many files, and none with less than this share of its best.
_MOST_FILES = 60
_LEAST_SHARE = 0.15
# How much less a definition needs further files, once its best one has been taken.
_SATISFIED = 0.5
_USES_A_SERVER = re.compile(rb"\w*\([^)]*\b(\w*client|\w*server|\w+_runner|llm)\b")
_CPP_FUNCTION = re.compile(rb"(?m)^[A-Za-z_][\w:<>,*& ]*[ *&](\w+)\(")

# For each test file, its score and the strongest reason for it.
Scores = dict[str, tuple[float, str]]


@dataclass(frozen=True)
class Chosen:
    path: str
    reason: str
    # Within the file, the tests that have one of these names are always run.
    names: tuple[str, ...] = ()
    # Whether it names a changed kernel or data file.
    by_other_file: bool = False


@dataclass(frozen=True)
class _Clue:
    files: Collection[str]
    reason: str
    weight: float = 1


class _Suite:
    """The tests of a tree, with the clues that lead to them."""

    def __init__(self, tree: Git, package: Sources) -> None:
        self._package = package
        self._stems = Counter(map(source.stem, package.texts))
        self.sources = Sources.under(tree, "tests")
        self.files = set(filter(is_test_file, self.sources.texts))
        self.areas = ci_map.read(tree.path)
        self.with_name = cache(self.sources.with_name)
        self.users_of_helper = cache(self._users_of_helper)
        self.importing = cache(self._importing)
        self.by_path = cache(self._by_path)
        self.scores_by_use = cache(lambda symbol: self.scores(list(self.by_use(symbol))))

    def _users_of_helper(self, path: str) -> set[str]:
        """Return the test files that get the fixtures of a module, or seem to import it."""
        folder = PurePosixPath(path).parent
        within = {file for file in self.files if file.startswith(f"{folder}/")}
        if source.stem(path) == "conftest":
            return within
        stem = source.stem(path)
        spellings = (f"{folder.name}.{stem} import".encode(), f"from .{stem} import".encode())
        near = (within | self.with_name(folder.name)) & self.with_name(stem) & self.files
        return {file for file in near if any(s in self.sources.texts[file] for s in spellings)}

    def _importing(self, path: str) -> set[str]:
        module = source.module_name(path)
        package, _, stem = module.rpartition(".")
        spellings = (module.encode(), f"from {package} import {stem}".encode())
        texts = self.sources.texts
        return {file for file in self.with_name(stem) if any(s in texts[file] for s in spellings)}

    def _importing_by_name(self, symbol: Symbol) -> set[str]:
        """Return the files that import the symbol, from its module or from a package above."""
        if not (name := symbol.owner or symbol.name):
            return set()
        folders = (f"{folder}/__init__.py" for folder in PurePosixPath(symbol.path).parents)
        homes = {symbol.path, *self._package.with_name(name).intersection(folders)}
        modules = "|".join(re.escape(source.module_name(path)) for path in sorted(homes))
        pattern = rf"from ({modules}) import (\([^)]*|.*)\b{name}\b"
        pattern += rf"|({modules}|\b{re.escape(source.stem(symbol.path))})\.{name}\b"
        search = re.compile(pattern.encode()).search
        near = {file for path in homes for file in self.importing(path)} & self.with_name(name)
        return {file for file in near if search(self.sources.texts[file])}

    def _mirroring(self, path: str) -> set[str]:
        """Return the tests in the folder that mirrors a module's, or else in the nearest above."""
        parents = PurePosixPath("tests", *PurePosixPath(path).parts[1:]).parents
        for folder in map(str, parents):
            found = {file for file in self.files if file.rpartition("/")[0] == folder}
            if found and (folder != "tests" or folder == str(parents[0])):
                return found
        return set()

    def _mapped(self, path: str) -> set[str]:
        """Return the tests of the CI jobs that name a module most closely. Some jobs name all."""
        fits = [(len(s), area) for area in self.areas for s in area.sources if path.startswith(s)]
        closest = max((length for length, _ in fits), default=0)
        tests = tuple(test for length, area in fits if length == closest for test in area.tests)
        return {file for file in self.files if file.startswith(tests)}

    def _by_path(self, path: str) -> list[_Clue]:
        stem = source.stem(path)
        alike = {file for file in self.files if stem in file.rpartition("/")[2]}
        # A backend or a parser is often chosen by a string that is its module's name.
        naming = self.with_name(stem) & self.files
        if self._stems[stem] > 1:  # Such as `utils`, which says nothing without its folder.
            naming = set()
            alike = {file for file in alike if f"/{PurePosixPath(path).parent.name}/" in file}
        return [
            _Clue(alike, f"is named after {path}", 0.7),
            _Clue(naming, f"has the name {stem}", 0.4),
            _Clue(self._mirroring(path), f"is in the folder that mirrors {path}", 0.5),
            _Clue(self._mapped(path), f"is mapped to {path} by upstream's CI", _MAP),
        ]

    def _matching(self, files: set[str], word: str, rest: str) -> set[str]:
        """Return those of `files` that have `word`, followed by a match for the pattern `rest`."""
        search = re.compile(source.starting_a_word(word) + rest.encode()).search
        return {file for file in files if search(self.sources.texts[file])}

    def by_use(self, symbol: Symbol) -> Iterator[_Clue]:
        """Yield the clues from a file's own text. A file may also be a helper of other files."""
        by_name = self._importing_by_name(symbol)
        importing = self.importing(symbol.path) | by_name
        owning = self.with_name(symbol.owner) if symbol.owner else set()
        named = self.with_name(symbol.called_as) if symbol.called_as else set()
        calling = self._matching(named & (importing | owning), symbol.called_as, r"\(")
        if symbol.owner and symbol.called_as != symbol.owner:
            # Other classes may have a method of this name, so only this spelling is certain.
            certain = self._matching(owning & named, symbol.owner, rf"\.{symbol.called_as}\b")
        else:
            certain = calling & by_name
        yield _Clue(certain, f"calls {symbol}", 2)
        yield _Clue(calling, f"calls {symbol}", 1.5)
        yield _Clue(named & (importing | owning), f"uses {symbol}")
        yield _Clue(named, f"has the name {symbol.called_as}", 0.5)
        yield _Clue(owning, f"uses {symbol.owner}", 0.5)
        yield _Clue(importing, f"imports {symbol.path}", 0.5)

    def scores(self, clues: Collection[_Clue]) -> Scores:
        """Return the sum of the clues for each test file, with the reason of the strongest."""
        totals: dict[str, float] = defaultdict(float)
        best: dict[str, tuple[float, str]] = {}
        for clue in clues:
            shares = {
                user: _THROUGH_HELPER
                for helper in set(clue.files) - self.files
                if helper.count("/") > 1  # Nearly every test has the helpers at the top.
                for user in self.users_of_helper(helper)
            }
            shares |= dict.fromkeys(self.files & set(clue.files), 1)
            rarity = math.log((len(self.files) + 1) / len(shares)) if shares else 0
            for file, share in shares.items():
                totals[file] += (score := clue.weight * share * rarity)
                reason = clue.reason if share == 1 else f"has a helper that {clue.reason}"
                best[file] = max(best.get(file, (0, "")), (score, reason))
        return {file: (total, best[file][1]) for file, total in totals.items()}


def _through_callers(suite: _Suite, callers: touched.Callers, symbol: Symbol) -> Scores:
    """Score each file by the one caller that it is closest to."""
    found: dict[str, tuple[float, str]] = {}
    seen = {symbol}
    nearest = [symbol]
    for hop in range(1, _CALLER_HOPS + 1):
        further = {caller for one in nearest for caller in callers.of(one)} - seen
        nearest = sorted(further, key=lambda one: (one.path != symbol.path, one))[:_MOST_CALLERS]
        seen |= further
        for caller in nearest:
            for file, (score, reason) in suite.scores_by_use(caller).items():
                clue = (score * _THROUGH_CALLER**hop, f"{reason}, which leads to {symbol}")
                found[file] = max(found.get(file, clue), clue)
    return found


def _merged(shares: dict[str, dict[Symbol, float]]) -> Iterator[str]:
    """Yield the files, each time the one that does most for the definitions that have had least."""
    symbols = {symbol for served in shares.values() for symbol in served}
    # The definitions of one file mostly choose the same tests, so each counts less.
    in_file = Counter(symbol.path for symbol in symbols)
    need = {symbol: in_file[symbol.path] ** -0.25 for symbol in symbols}

    def worth(file: str) -> float:
        gains = sorted((need[s] * share for s, share in shares[file].items()), reverse=True)
        return sum(gain / place**2 for place, gain in enumerate(gains, start=1))

    left = sorted(shares)
    for _ in range(min(len(left), _MOST_FILES)):
        left.remove(best := max(left, key=worth))
        for symbol, share in shares[best].items():
            need[symbol] *= 1 - _SATISFIED * share
        yield best
    yield from sorted(left, key=worth, reverse=True)


def _kernels(repo: Git, old: str, new: str, path: str) -> set[str]:
    """Return the C++ functions in which a change lies."""
    found = set()
    for revision, lines in zip((old, new), source.changed_lines(repo, old, new, path), strict=True):
        text = repo.read(revision, path) or b""
        starts = [(text.count(b"\n", 0, m.start()) + 1, m[1]) for m in _CPP_FUNCTION.finditer(text)]
        for line in lines:
            found.update([name.decode() for start, name in starts if start <= line][-1:])
    return {re.sub(r"_(kernel|impl)$", "", name) for name in found}


class Ranker:
    def __init__(self, tree: Git, unlikely: Collection[str] = ()) -> None:
        """Rank the test files of `tree`. A test with a text in `unlikely` may not run here."""
        self._tree = tree
        self._unlikely = [text.encode() for text in unlikely]
        self._chance = cache(self._chance_to_run)

    @cached_property
    def _package(self) -> Sources:
        return Sources.under(self._tree, source.PACKAGE)

    @cached_property
    def _suite(self) -> _Suite:
        return _Suite(self._tree, self._package)

    @cached_property
    def _callers(self) -> touched.Callers:
        return touched.Callers(self._package)

    def _chance_to_run(self, file: str) -> float:
        """Lower a file by the share of its tests that need what this machine lacks."""
        text = self._suite.sources.texts[file]
        if not any(mark in text for mark in self._unlikely):
            return 1
        tests = text.split(b"def test")[1:] or [text]
        light = [
            test
            for test in tests
            if not any(mark in test for mark in self._unlikely) and not _USES_A_SERVER.match(test)
        ]
        return max(len(light) / len(tests), _UNLIKELY_TO_RUN)

    def _clues(self, repo: Git, old: str, new: str) -> Iterator[tuple[Symbol, Scores]]:
        for symbol in touched.by_change(repo, old, new):
            suite = self._suite
            scores = suite.scores([*suite.by_use(symbol), *suite.by_path(symbol.path)])
            for file, score in _through_callers(suite, self._callers, symbol).items():
                scores[file] = max(scores.get(file, score), score)
            yield symbol, scores
        for path in repo.changed(old, new):
            if (
                source.in_package(path)
                or path.startswith("tests/")
                or equivalence.is_documentation(path)
            ):
                continue
            names = {PurePosixPath(path).name}
            if path.endswith(equivalence.C_LIKE):
                names |= _kernels(repo, old, new, path)
            for name in sorted(names):
                clue = _Clue(self._suite.sources.mentioning(name), f"names {name}")
                yield Symbol(path, name=name), self._suite.scores([clue])

    def rank(self, repo: Git, old: str, new: str) -> list[Chosen]:
        """Return the test files that bear on a change in `repo`, best first."""
        shares: dict[str, dict[Symbol, float]] = defaultdict(dict)
        reasons: Scores = {}
        names: dict[str, set[str]] = defaultdict(set)
        for symbol, found in self._clues(repo, old, new):
            scores = {f: (score * self._chance(f), why) for f, (score, why) in found.items()}
            ranked = sorted(scores, key=lambda file: (-scores[file][0], file))[:_MOST_FILES]
            for file in ranked:
                share = scores[file][0] / (scores[ranked[0]][0] or 1)
                if share >= _LEAST_SHARE:
                    shares[file][symbol] = share**2
                    reasons[file] = max(reasons.get(file, scores[file]), scores[file])
                    names[file] |= {symbol.called_as} - {""}
        return [
            Chosen(
                file,
                f"it {reasons[file][1]}",
                tuple(sorted(names[file])),
                any(not symbol.path.endswith(".py") and symbol.name for symbol in shares[file]),
            )
            for file in _merged(shares)
        ]
