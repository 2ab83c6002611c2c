"""What upstream changed near a series: in what each patch edits, calls or reads, and who calls it.

A patch can carry as `clean` and still have a new hole. The changes that use the series' own words
are the likeliest to make one, so those come first.
"""

import ast
import builtins
import keyword
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from vllm_series.changes.change import Change, How, Kind
from vllm_series.changes.source import interface
from vllm_series.changes.source.tree import Tree, last_name
from vllm_series.pysource import equivalence, functions, source
from vllm_series.pysource.source import Function
from vllm_series.system import console
from vllm_series.system.git import Commit, Git

# A name that more files define or call than this says nothing about one function.
_MOST_DEFINERS = 6
_MOST_CALLERS = 15
# A word whose weight is above this is one of the series' own.
_TELLING = 1
_EVERYDAY = {*dir(builtins), *dir(str), *dir(list), *dir(dict), *keyword.kwlist, "self", "cls"}

# A function, by its file and its name, as in "Class.method".
Place = tuple[str, str]


def _words(node: ast.AST) -> set[str]:
    found = (last_name(one) or getattr(one, "arg", None) or "" for one in ast.walk(node))
    return set(found) - _EVERYDAY - {""}


def _calls(node: ast.AST) -> set[str]:
    return {last_name(one.func) for one in ast.walk(node) if isinstance(one, ast.Call)} - _EVERYDAY


def _any_of(names: Iterable[str]) -> str:
    return f"({'|'.join(sorted(filter(None, names))) or '(?!)'})"


@dataclass
class _Series:
    """For each thing, the numbers of the patches that have to do with it."""

    edits: dict[Place, set[int]] = field(default_factory=lambda: defaultdict(set))
    calls: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    words: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    # The functions that it adds.
    defines: set[Place] = field(default_factory=set)
    # How many of its new lines have each word.
    counts: Counter[str] = field(default_factory=Counter)

    def add(self, repo: Git, number: int, commit: Commit) -> None:
        parent = commit.parents[0]
        for path in filter(source.in_package, repo.changed(parent, commit.id)):
            old, new = repo.read(parent, path), repo.read(commit.id, path)
            had = functions.by_name(source.parse(old))
            for name in functions.changed(old, new):
                self.edits[path, name].add(number)
                if name not in had:
                    self.defines.add((path, name))
            added = source.changed_lines(repo, parent, commit.id, path)[1]
            for node in ast.walk(source.parse(new)):
                if getattr(node, "lineno", 0) not in added:
                    continue
                if isinstance(node, ast.Call):
                    self.calls[last_name(node.func)].add(number)
                elif word := last_name(node) or getattr(node, "arg", None):
                    self.words[word].add(number)
                    self.counts[word] += 1


@dataclass
class _Comparison:
    series: _Series
    old: Tree
    new: Tree

    def _definers(self, tree: Tree, names: Iterable[str]) -> dict[str, list[str]]:
        found = defaultdict(list)
        for line in tree.grep(rf"^\s*(async )?def \K{_any_of(names)}(?=\()", "-o"):
            path, _, name = line.rpartition(":")
            found[name].append(path)
        return found

    @cached_property
    def _watched(self) -> dict[Place, tuple[str, set[int]]]:
        """The release's functions that the series edits or calls, with the patches that do."""
        # What the series defines itself is not upstream's function of the same name.
        own = {name.rpartition(".")[2] for path, name in self.series.defines}
        called = self._definers(self.old, self.series.calls.keys() - _EVERYDAY - own)
        places = {n: paths for n, paths in called.items() if len(paths) <= _MOST_DEFINERS}
        self.old.load([path for paths in places.values() for path in paths])
        folders = {path.rpartition("/")[0] for path, _ in self.series.edits}
        found = {}
        for short, paths in places.items():
            for path in paths:
                if len(paths) == 1 or path.rpartition("/")[0] in folders:
                    for name in functions.by_name(self.old.module(path)):
                        if name.rpartition(".")[2] == short:
                            found[path, name] = ("call", self.series.calls[short])
        edits = self.series.edits.items()
        return found | {at: ("edit", by) for at, by in edits if at not in self.series.defines}

    @cached_property
    def _pairs(self) -> dict[Place, tuple[Function, Function | None]]:
        """Each watched function that differs, before and after. It may be in another file now."""
        paths = sorted({path for path, _ in self._watched})
        before, after = (
            {path: functions.by_name(module) for path, module in tree.load(paths).items()}
            for tree in (self.old, self.new)
        )
        places = [(path, name) for path, name in self._watched if name in before[path]]
        lost = {name.rpartition(".")[2] for path, name in places if name not in after[path]}
        homes = self._definers(self.new, lost)
        found = {}
        for path, name in places:
            others = homes.get(name.rpartition(".")[2], [])[:_MOST_CALLERS]
            elsewhere = (functions.by_name(self.new.module(other)).get(name) for other in others)
            was, now = (
                before[path][name],
                after[path].get(name) or next(filter(None, elsewhere), None),
            )
            if now is None or equivalence.code_of(was) != equivalence.code_of(now):
                found[path, name] = (was, now)
        return found

    @cached_property
    def _new_functions(self) -> dict[str, Function]:
        """The functions that only the new release has, and that a watched one calls."""
        names = {n for was, now in self._pairs.values() if now for n in _calls(now) - _calls(was)}
        fresh = names - self._definers(self.old, names).keys()
        return {
            short: node
            for short, paths in self._definers(self.new, fresh).items()
            for name, node in functions.by_name(self.new.module(paths[0])).items()
            if name.rpartition(".")[2] == short
        }

    @cached_property
    def _specific(self) -> dict[str, float]:
        """How much each word belongs to the series: often in its lines, and in few other files."""
        words = [w for w in self.series.counts.keys() - _EVERYDAY if len(w) > 3 and w.isascii()]
        spread = Counter(
            line.rpartition(":")[2] for line in set(self.old.grep(rf"\b{_any_of(words)}\b", "-o"))
        )
        return {w: math.log1p(10 * self.series.counts[w] / (5 + spread[w])) for w in words}

    def _weight(self, words: set[str]) -> float:
        return round(sum(sorted((self._specific.get(w, 0) for w in words), reverse=True)[:3]), 2)

    def functions(self) -> Iterator[Change]:
        for (path, name), (was, now) in self._pairs.items():
            verb, patches = self._watched[path, name]
            where = f"{path}: {name}"
            if now is None:
                detail = f"The patches {verb} it, and it is gone or has another name."
                yield Change(
                    Kind.CODE, where, How.REMOVED, detail, patches=sorted(patches), weight=9
                )
                continue
            gained = _words(now) - _words(was)
            helpers = sorted(gained & self._new_functions.keys())
            deeper = {word for helper in helpers for word in _words(self._new_functions[helper])}
            shared = sorted(
                (gained | deeper) & self._specific.keys(), key=lambda w: (-self._specific[w], w)
            )
            said = [f"calls the new {console.some(helpers, 3)}"] if helpers else []
            if shared:
                said.append(f"uses {', '.join(shared[:3])}, as the series does")
            detail = f"The patches {verb} it. " + (f"It now {', and '.join(said)}." if said else "")
            weight = self._weight(gained | deeper)
            yield Change(
                Kind.CODE,
                where,
                How.CHANGED,
                detail.strip(),
                patches=sorted(patches),
                weight=weight,
            )

    def fields(self, offered: Iterable[Change]) -> Iterator[Change]:
        """A field that the series handles on one route may be new on another, and unhandled."""
        for one in offered:
            word = one.name.rpartition(".")[2]
            is_new = one.kind is Kind.FIELD and one.change is How.ADDED
            if is_new and "Request." in one.name and self._specific.get(word, 0) > _TELLING:
                yield Change(
                    Kind.CODE,
                    one.name,
                    How.ADDED,
                    f"It is a new request field, and the patches handle {word} elsewhere.",
                    patches=sorted(self.series.words[word]),
                    weight=6 + self._specific[word],
                )

    def variables(self) -> Iterator[Change]:
        before, after = (interface.variable_getters(tree) for tree in (self.old, self.new))
        for name in sorted(before.keys() & after.keys() & self.series.words.keys()):
            if ast.dump(before[name]) != ast.dump(after[name]):
                readers = [set(tree.grep(rf"\b{name}\b", "-l")) for tree in (self.old, self.new)]
                new = sorted(readers[1] - readers[0])
                detail = "The patches read this variable, which is now parsed in another way."
                detail += f" It has new readers: {console.some(new, 3)}." if new else ""
                patches = sorted(self.series.words[name])
                yield Change(
                    Kind.CODE, f"envs.{name}", How.CHANGED, detail, patches=patches, weight=9
                )

    def _callers(
        self, tree: Tree, paths: Sequence[str], name: str
    ) -> dict[str, tuple[str, Function]]:
        return {
            caller: (path, node)
            for path, module in tree.load(list(paths)).items()
            for caller, node in functions.by_name(module).items()
            if name in _calls(node)
        }

    def callers(self) -> Iterator[Change]:
        """A patch may guard a function at each place that calls it. A new place has no guard."""
        guarded: dict[str, set[int]] = defaultdict(set)
        for (_, name), (_, patches) in self._watched.items():
            guarded[name.rpartition(".")[2]] |= patches
        names = [name for name in guarded if re.fullmatch(r"(?!__)\w+", name)]
        mentions: list[dict[str, list[str]]] = []
        for tree in (self.old, self.new):
            mentions.append(defaultdict(list))
            for line in tree.grep(rf"(?<!def )\b{_any_of(names)}(?=\()", "-o"):
                path, _, name = line.rpartition(":")
                mentions[-1][name].append(path)
        for name in names:
            before, after = (sorted(set(one[name])) for one in mentions)
            if len(after) > _MOST_CALLERS or not Counter(mentions[1][name]) - Counter(
                mentions[0][name]
            ):
                continue
            known = {one.rpartition(".")[2] for one in self._callers(self.old, before, name)}
            for caller, (path, node) in self._callers(self.new, after, name).items():
                if caller.rpartition(".")[2] not in known:
                    yield Change(
                        Kind.CODE,
                        f"{path}: {caller}",
                        How.ADDED,
                        f"It is a new caller of {name}, which the patches edit or call.",
                        patches=sorted(guarded[name]),
                        weight=self._weight({name}) + self._weight(_words(node)) / 3,
                    )


def compare(
    repo: Git, commits: Sequence[Commit], old: Tree, new: Tree, offered: Iterable[Change]
) -> list[Change]:
    """`commits` are the series, in `repo`. `old` and `new` are the two unpatched releases.

    `offered` are the changes in what those offer.
    """
    if not commits:
        return []
    series = _Series()
    for number, commit in enumerate(commits, start=1):
        series.add(repo, number, commit)
    comparison = _Comparison(series, old, new)
    found = [*comparison.variables(), *comparison.fields(offered)]
    found += [*comparison.functions(), *comparison.callers()]
    return list({one.key: one for one in found}.values())
