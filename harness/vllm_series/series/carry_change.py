"""Making the change between two versions of a leader's series to the series of a follower."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from vllm_series.series import patch_files
from vllm_series.series.checkout.pick import pick, undo
from vllm_series.series.checkout.relocate import Layouts
from vllm_series.system.git import Commit, Git

# A patch is known by its slug, and by how many earlier patches have that slug too.
_Key = tuple[str, int]


@dataclass(frozen=True)
class Series:
    base: str
    commits: Sequence[Commit]

    @property
    def by_key(self) -> dict[_Key, Commit]:
        seen = Counter[str]()
        found = {}
        for commit in self.commits:
            slug = patch_files.slug(commit.subject)
            found[slug, seen[slug]] = commit
            seen[slug] += 1
        return found


@dataclass
class Carried:
    series: Series
    # The slugs of the leader's patches whose change did not carry.
    failed: list[str] = field(default_factory=list)


def _with_old_keys(old: Series, new: Series) -> dict[_Key, Commit]:
    """A patch whose subject was reworded is still known by its author and date."""
    before, after = old.by_key, new.by_key
    gone = {key: (c.email, c.date) for key, c in before.items() if key not in after}
    found = {}
    for key, commit in after.items():
        same = [k for k, stamp in gone.items() if stamp == (commit.email, commit.date)]
        is_reworded = key not in before and len(same) == 1
        if is_reworded:
            del gone[same[0]]
        found[same[0] if is_reworded else key] = commit
    return found


class _Carrier:
    def __init__(self, repo: Git, old: Series, follower: Series) -> None:
        self.repo = repo
        self.layouts = Layouts(repo, old.base, follower.base)
        self.tip = follower.base

    def merge(self, before: str, after: str, onto: str, *, across: bool = False) -> str | None:
        """Return the tree `onto` with the change from `before` to `after`; None for a conflict.

        With `across`, that change is from the leader's release.
        """
        repo = self.repo
        trees = repo("rev-parse", *(f"{name}^{{tree}}" for name in (before, after, onto))).split()
        if trees[0] in trees[1:]:
            return trees[1] if trees[0] == trees[2] else trees[2]
        start, target = (repo("commit-tree", trees[n], "-m", "Side") for n in (0, 2))
        (change,) = repo.commits("-1", repo("commit-tree", trees[1], "-p", start, "-m", "Change"))
        if across:
            change = self.layouts.relocate(change).commit
        undo(repo, target)
        conflicts = pick(repo, change.id).conflicts
        undo(repo)
        return None if conflicts else repo("rev-parse", "HEAD^{tree}")

    def picked(self, commit: Commit, *, across: bool = False) -> str | None:
        return self.merge(commit.parents[0], commit.id, self.tip, across=across)

    def changed(self, old: Commit, new: Commit, own: Commit, *, same_start: bool) -> str | None:
        """Return the tree of the follower's `own` patch, with what the leader did to its own."""
        if same_start and (tree := self.merge(old.id, new.id, own.id, across=True)):
            return tree
        before = self.merge(old.parents[0], old.id, new.parents[0])
        ours = self.picked(own)
        if before and ours:
            return self.merge(before, new.id, ours, across=True)
        return None

    def add(self, commit: Commit, tree: str, message: str = "") -> None:
        if self.repo.changed(self.tip, tree):
            self.tip = self.repo.copy(commit, self.tip, tree=tree, message=message)


def carry(repo: Git, old: Series, new: Series, follower: Series) -> Carried:
    """`repo` is a scratch tree with all three. A patch that does not carry stays as it was."""
    before, after, own = old.by_key, _with_old_keys(old, new), follower.by_key
    order = list(after)
    for index, key in enumerate(own):  # The follower's own patches stay after their neighbours.
        if key not in before and key not in after:
            earlier = [k for k in list(own)[:index] if k in order]
            order.insert(order.index(earlier[-1]) + 1 if earlier else 0, key)
    carrier = _Carrier(repo, old, follower)
    failed: list[str] = []
    done: list[_Key] = []

    def up_to(keys: Sequence[_Key], key: _Key) -> Sequence[_Key]:
        return keys[: keys.index(key)]

    for key in order:
        was, now, mine = before.get(key), after.get(key), own.get(key)
        tree = None
        if was and now and mine:
            same_start = not failed and up_to(list(own), key) == done
            same_start &= up_to(list(before), key) == up_to(list(after), key)
            tree = carrier.changed(was, now, mine, same_start=same_start)
            if was.message != mine.message and was.message != now.message:
                tree = None  # Both have reworded it.
            if tree:
                carrier.add(now, tree, mine.message if was.message == now.message else "")
        elif now and not (was or mine):
            if tree := carrier.picked(now, across=True):
                carrier.add(now, tree)
        elif not mine:  # It is left out here. Its record shows whether that has changed.
            continue
        if not tree and now:
            failed.append(patch_files.slug(now.subject))
        if not tree and mine:
            if not (tree := carrier.picked(mine)):
                return Carried(follower, [patch_files.slug(c.subject) for c in new.commits])
            carrier.add(mine, tree)
        done += [key] if tree else []
    commits = repo.commits(f"{follower.base}..{carrier.tip}")
    return Carried(Series(follower.base, commits), failed)
