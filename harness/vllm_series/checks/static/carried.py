"""A change that carries to a follower as text may use a name which that release does not have."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from vllm_series.checks.static import examine
from vllm_series.checks.static.reading import Flaw
from vllm_series.pins.pin import Pin
from vllm_series.pins.project import Project
from vllm_series.series import followers, following
from vllm_series.system import console, files, hints
from vllm_series.system.errors import SeriesError


def _flaws(project: Project, pin: Pin) -> list[tuple[int, Flaw]]:
    """Return each flaw of a pin's series, with the number of its patch."""
    with (
        console.progress(f"Checking that {pin.name} holds together"),
        followers.applied(pin) as (repo, series),
        files.temporary() as folder,
        examine.checker(repo, Project(project.root, pin), folder / "vllm") as checker,
    ):
        commits = [commit.id for commit in series.commits]
        found = checker.new_flaws(series.base, commits[-1]) if commits else []
        return checker.blame(series.base, commits, found) if found else []


def _tree(pin: Pin) -> str:
    record = following.record_of(pin)
    return record.tree if record else ""


@contextmanager
def followers_stay_sound(project: Project) -> Iterator[None]:
    """Run the static step on each follower whose tree the block changes.

    A flaw that the leader has too is left to `check`, since work in progress may be exported.
    """
    before = {pin.name: _tree(pin) for pin in followers.all_of(project.pin)}
    yield
    in_leader = cache(lambda: {flaw.name for _, flaw in _flaws(project, project.pin)})
    lines = {
        f"{pin.name}, patch {number}: {flaw}": pin.name
        for pin in followers.all_of(project.pin)
        if _tree(pin) != before.get(pin.name)
        for number, flaw in _flaws(project, pin)
        if flaw.name not in in_leader()
    }
    if lines:
        name = next(iter(lines.values()))
        raise SeriesError(
            f"{project.pin.name} is exported, and the change was carried to its followers, "
            f"but it does not work in all of them:{console.bullets(lines)}",
            f"Change the patch in {project.pin.name} so that it fits each release. Or run "
            f"{hints.command('apply', pin=name)}, mend it in that checkout, and export that.",
        )
