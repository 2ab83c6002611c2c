"""Building the branch, in a scratch tree: the chosen patches and only what they need."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from vllm_series.pr.identity import Identity
from vllm_series.series.checkout import rewrite, scratch
from vllm_series.series.checkout.pick import pick, undo
from vllm_series.series.checkout.state import Checkout
from vllm_series.system import console, files, hints
from vllm_series.system.errors import SeriesError
from vllm_series.system.git import PLACEHOLDER_EMAIL, PLACEHOLDER_NAME, Commit, Git, encode

# In an sdist, and not in upstream's repository.
GENERATED = ("PKG-INFO", "vllm/_version.py", "vllm.egg-info")

_STRIP_TRAILERS = """
from vllm_series.series import trailers
from vllm_series.system import git
return git.encode(trailers.without(git.decode(message), *trailers.LOCAL))
"""


def for_upstream(checkout: Checkout, user: Identity | None, into: Git) -> dict[int, Commit]:
    """The series by number, stored in `into`, without local trailers, paths and placeholder."""
    base = checkout.synced.base
    head = checkout.git("rev-parse", "HEAD")
    local = [*GENERATED, *checkout.project.pin.config.local_paths]
    with files.temporary() as folder:
        mailmap = folder / "mailmap"
        mailmap.write_bytes(
            encode(f"{user} {PLACEHOLDER_NAME} <{PLACEHOLDER_EMAIL}>\n" if user else "")
        )
        options = (f"--mailmap={mailmap}", f"--message-callback={_STRIP_TRAILERS}")
        with rewrite.filtered(checkout.path, base, head, local, *options) as clone:
            into("fetch", "-q", "--no-tags", clone.path, rewrite.BRANCH)
            return dict(enumerate(clone.commits(f"{base}..{rewrite.BRANCH}"), start=1))


@dataclass(frozen=True)
class Builder:
    tree: Git
    target: str
    commits: Mapping[int, Commit]
    chosen: Sequence[int]
    options: Sequence[str]

    def build(self, numbers: Sequence[int], *, strict: bool = True) -> tuple[list[int], str]:
        """Put these patches on the target. Returns those that went on, and what stopped it.

        Unless `strict`, an earlier patch that conflicts is left out instead.
        """
        scratch.switch(self.tree, self.target)
        applied: list[int] = []
        for number in sorted(numbers):
            picked = pick(self.tree, self.commits[number].id, *self.options)
            if picked.conflicts:
                undo(self.tree)
                if strict or number in self.chosen:
                    patch = f'patch {number} ("{self.commits[number].subject}")'
                    return applied, f"{patch} conflicts in {console.some(picked.conflicts)}"
            elif not picked.empty:
                applied.append(number)
            elif number in self.chosen:
                return applied, f"patch {number} changes nothing: it is there already, or all local"
        return applied, ""

    def choose(self, failing_test: Callable[[], str]) -> dict[int, str]:
        """Build the branch, and return why each earlier patch in it is needed.

        `failing_test` tests the tree as it stands, and names a failure if there is one.
        """

        def problem(numbers: Sequence[int], *, test: bool) -> str:
            return self.build(numbers)[1] or (failing_test() if test else "")

        if not problem(self.chosen, test=True):
            return {}
        everything, stopped = self.build(range(1, max(self.chosen) + 1), strict=False)
        if stopped:
            rebase = hints.command("rebase", to="CLONE")
            raise SeriesError(stopped, f"Nothing was changed. Resolve it in {rebase}.")
        # Applying is cheap to try and testing is not, so test only if applying is not enough.
        needed = self._prune(everything, lambda numbers: problem(numbers, test=False))
        if problem([*needed, *self.chosen], test=True) and not problem(everything, test=True):
            needed = self._prune(everything, lambda numbers: problem(numbers, test=True))
        self.build([*needed, *self.chosen])
        return needed

    def _prune(self, numbers: list[int], problem: Callable[[list[int]], str]) -> dict[int, str]:
        """Drop each earlier patch, latest first, unless that makes a problem."""
        needed = {}
        for number in sorted(set(numbers) - set(self.chosen), reverse=True):
            rest = [other for other in numbers if other != number]
            if reason := problem(rest):
                needed[number] = f"without it, {reason}"
            else:
                numbers = rest
        return dict(sorted(needed.items()))
