"""Finding the flaws that a change adds to a tree, and the commit that added each."""

import bisect
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from pathlib import Path

from vllm_series.checks.static import definitions
from vllm_series.checks.static.definitions import Definition
from vllm_series.checks.static.reading import Flaw, TreeAnalysis
from vllm_series.checks.static.ty import Rule
from vllm_series.pins.pin import Pin
from vllm_series.pins.project import Project
from vllm_series.pysource import source
from vllm_series.series.checkout import scratch
from vllm_series.system import console, files
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import Git

# The release is searched for the same flaw in at most this many other files.
_MOST_OTHER_FILES = 30


def _read(tree: Git, pin: Pin, revision: str) -> TreeAnalysis:
    scratch.switch(tree, tree("commit-tree", f"{revision}^{{tree}}", "-m", "Read"))
    return TreeAnalysis(tree, pin.config.python)


class StaticChecker:
    """It reads a change in the scratch `tree` and, meanwhile, what came before it in another."""

    def __init__(self, tree: Git, other: Git, pin: Pin) -> None:
        self.tree = tree
        self.pin = pin
        # The files that the change under examination edits.
        self._changed: set[str] = set()
        self._read = partial(_read, tree, pin)
        self._read_before = lru_cache(maxsize=1)(partial(_read, other, pin))

    def _checked_before(self, revision: str, paths: Collection[str]) -> TreeAnalysis:
        before = self._read_before(self.tree("rev-parse", f"{revision}^{{tree}}"))
        before.diagnostics(paths)
        return before

    def _at_risk(self, old: str, new: str, now: TreeAnalysis) -> tuple[set[str], set[Definition]]:
        """Return the files that the change may have broken, and what it withdrew."""
        changed = [path for path in self.tree.changed(old, new) if path.endswith(".py")]
        paths = set(changed)
        self._changed = set(changed)
        gone: set[Definition] = set()
        for path in filter(source.in_package, changed):
            importers = set(now.package.mentioning(source.stem(path)))
            if path not in now.package.texts:
                paths |= importers
            for one in definitions.withdrawn(self.tree, old, new, path):
                users = set(now.package.mentioning(one.name))
                # A package can pass a name on, so that its users never name the module.
                passed_on = any(user.endswith("__init__.py") for user in users & importers)
                paths |= users if one.owner or passed_on else users & importers
                gone.add(one)
        return paths, gone

    def _flaws(
        self,
        now: TreeAnalysis,
        paths: Collection[str],
        gone: set[Definition],
        like: Sequence[Flaw] = (),
    ) -> list[Flaw]:
        """Return the flaws in `paths`. With `like`, those about other names may be left out."""
        diagnostics = now.diagnostics(paths)
        if like:  # Judging a diagnostic is slow.
            clues = {text for flaw in like for text in (flaw.name, flaw.message)}
            diagnostics = [one for one in diagnostics if any(c in one.message for c in clues)]
            gone = {one for one in gone if one.name in clues}
        found = now.flaws(diagnostics) + now.import_cycles(paths)
        changed = self._changed.intersection(paths)
        found += [*now.doubles(changed), *now.lazy_attributes(changed)]
        seen = set(found)
        found += [flaw for one in gone for flaw in now.uses_of(one) if flaw not in seen]
        found = [flaw for flaw in found if flaw.name not in self.pin.config.static.accept]
        # One mistake of syntax confuses the checker for the rest of the file.
        unreadable = {path for path in paths if _does_not_parse(self.tree.path / path)}
        unreadable &= {flaw.path for flaw in found if flaw.rule is Rule.SYNTAX}
        first = [
            min((f for f in found if f.path == path and f.rule is Rule.SYNTAX), key=_place)
            for path in unreadable
        ]
        return sorted([*first, *(f for f in found if f.path not in unreadable)], key=_place)

    def new_flaws(self, old: str, new: str, gone: Collection[Definition] = ()) -> list[Flaw]:
        """Return the flaws of `new` that `old` lacks. Each of the two is a commit or a tree.

        `gone` are further definitions that the change may rely on, from before a rebase.
        """
        if not (changed := [path for path in self.tree.changed(old, new) if path.endswith(".py")]):
            return []
        with ThreadPoolExecutor(1) as thread:
            before = thread.submit(self._checked_before, old, changed)
            now = self._read(new)
            paths, withdrawn = self._at_risk(old, new, now)
            withdrawn |= set(gone)
            if not (found := self._flaws(now, paths, withdrawn)):
                return []
            deleted = {path for path in changed if not (self.tree.path / path).exists()}
            return self._not_in_release(found, before.result(), deleted, withdrawn)

    def _not_in_release(
        self, found: list[Flaw], before: TreeAnalysis, deleted: set[str], withdrawn: set[Definition]
    ) -> list[Flaw]:
        """Return those of `found` that are not in `before`: in the same file, or in another."""

        def new_beside(paths: set[str], flaws: list[Flaw]) -> list[Flaw]:
            known = self._flaws(before, paths, withdrawn, like=flaws)
            # What the release does in any file is taken to work, or else to be upstream's fault.
            usual = {flaw.message for flaw in known if flaw.rule not in (Rule.SYNTAX, Rule.NAME)}
            moved = {f.message for f in known if f.path in deleted}
            return [f for f in flaws if f not in known and f.message not in usual | moved]

        same = {flaw.path for flaw in found} | deleted
        found = new_beside(same, found)
        names = {flaw.name for flaw in found if flaw.rule in (Rule.ATTRIBUTE, Rule.MODULE)}
        others = {path for n in names for path in before.package.mentioning(n)[:_MOST_OTHER_FILES]}
        return new_beside(others - same, found) if others - same else found

    def blame(
        self,
        base: str,
        commits: Sequence[str],
        flaws: Sequence[Flaw],
        gone: Collection[Definition] = (),
    ) -> list[tuple[int, Flaw]]:
        """Pair each flaw of the last commit with the number of the commit that brought it."""
        if len(commits) == 1:
            return [(1, flaw) for flaw in flaws]
        now = self._read(commits[-1])
        withdrawn = self._at_risk(base, commits[-1], now)[1] | set(gone)

        @cache
        def at(index: int) -> list[Flaw]:
            paths = {flaw.path for flaw in flaws}
            return self._flaws(self._read(commits[index]), paths, withdrawn, like=flaws)

        def first_with(flaw: Flaw) -> int:
            return bisect.bisect_left(range(len(commits) - 1), True, key=lambda n: flaw in at(n))

        return [(first_with(flaw) + 1, flaw) for flaw in flaws]


def _place(flaw: Flaw) -> tuple[str, int]:
    return flaw.path, flaw.line


def _keep_python(tree: Git, within: str) -> None:
    scratch.keep_only(tree, f"{within}/**/*.py", f"{within}/**/*.pyi")


def _does_not_parse(path: Path) -> bool:
    return path.is_file() and not source.parse(path.read_bytes()).body


@contextmanager
def working_in(tree: Git, pin: Pin, within: str = "") -> Iterator[StaticChecker]:
    """Yield a checker that works in the scratch `tree`, and in a temporary one."""
    with files.temporary() as folder, scratch.tree(tree, folder / "vllm") as other:
        _keep_python(other, within)
        yield StaticChecker(tree, other, pin)


@contextmanager
def checker(
    repo: Git, project: Project, temporary: Path | None = None, *, within: str = ""
) -> Iterator[StaticChecker]:
    """Yield a checker for the commits and trees of `repo`.

    It works in the folder `temporary`, and then also sees commits that are made later.
    Otherwise it keeps a tree in the pin's work folder, so the caller must hold the pin's lock.
    With `within`, it looks only at the files in that folder.
    """
    path = temporary or project.work / "trees" / "static"
    with scratch.tree(repo, path, keep=not temporary) as tree:
        _keep_python(tree, within)
        if temporary:  # Nothing else writes there, so git need not read each file again.
            tree("config", "core.ignoreStat", "true")
        with working_in(tree, project.pin, within) as made:
            yield made


def how_to_accept(pin: Pin) -> str:
    return (
        f"If a name is really there at run time, list it under [static.accept] in {pin.file}, "
        "with the reason."
    )


def require_sound(repo: Git, project: Project, base: str, tree: str) -> None:
    """Refuse to ship a `tree` whose package has flaws that `base` lacks."""
    with checker(repo, project) as own:
        flaws = [flaw for flaw in own.new_flaws(base, tree) if source.in_package(flaw.path)]
    if flaws:
        raise SeriesError(
            f"the patched code does not hold together:{console.bullets(map(str, flaws))}",
            f"Mend that in the checkout, and run this again. {how_to_accept(project.pin)}",
        )
