"""The steps of `changes`."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from vllm_series.build.runtime import InstalledPython
from vllm_series.changes import servers, sides
from vllm_series.changes.change import FORMAT, Change, Changes, How, Kind, in_order
from vllm_series.changes.sides import PinSide, Side, Step, StockSide
from vllm_series.changes.source import interface, near_patches
from vllm_series.checks.options import Options
from vllm_series.engine.bisect import Bisection
from vllm_series.pins import target
from vllm_series.pins.project import Project
from vllm_series.serving import foreground
from vllm_series.system import console, files, hints
from vllm_series.system.errors import SeriesError, UsageError

Key = tuple[Kind, str, How]


def folder_of(project: Project) -> Path:
    return project.work / "changes"


def _bisect(
    changes: Sequence[Change],
    leading: Sequence[Change],
    steps: Sequence[Step],
    found_at: Callable[[Step], Collection[Key]],
) -> None:
    """Find the first step that has each of `leading`. The other `changes` gain by those tries."""
    searches = {one.key: Bisection(len(steps)) for one in changes}
    while number := next(filter(None, (searches[c.key].next_patch() for c in leading)), None):
        there: Collection[Key] | None = None
        try:
            with console.progress(f"Trying {steps[number - 1].label}"):
                there = found_at(steps[number - 1])
        except SeriesError as error:
            console.warn(f"stepped over {steps[number - 1].label}: {error}")
        for key, search in searches.items():
            if search.good < number < search.bad:
                search.note(number, None if there is None else key in there)
    for one in changes:
        one.first = [steps[number - 1].label for number in searches[one.key].suspects]


def _stock(old: PinSide, step: Step) -> StockSide:
    return StockSide(old.project.root, target.find(step.to, old.project.pin.config.version))


def _on_servers(
    old: PinSide, new: Side, options: Options, steps: Sequence[Step], notes: list[str]
) -> list[Change]:
    logs = folder_of(old.project) / "logs"
    with ExitStack() as stack:
        before, listing = stack.enter_context(servers.built(old, options, logs / "old"))
        plans = listing.plans()
        if len(plans) > 1:
            raise UsageError(f"{hints.option('config')} must name one file here, and not a list")
        comparison = servers.Comparison(before, plans[0], notes)
        same_backend = replace(options, backend=before.run.patched.choice, python=None)

        def compare(side: Side, kinds: Collection[Kind], name: str) -> list[Change]:
            with ExitStack() as inner:
                if side.project == old.project:
                    after = servers.Built(side.name, before.run, logs / name)
                else:
                    after = inner.enter_context(servers.built(side, same_backend, logs / name))[0]
                found = comparison.with_side(after, kinds)
                if Kind.SPEED in kinds and not any(one.yours for one in found):
                    found += comparison.speed(after, plans[0].prompts if options.prompts else ())
                return found

        found = compare(new, set(Kind) - (set() if options.perf else {Kind.SPEED}), "new")
        notes.append(
            f"The servers ran {plans[0].model} with the backend {before.run.patched.backend}."
        )
        if steps and (mattering := in_order([one for one in found if one.matters])):
            comparison.notes = []
            kind = mattering[0].kind  # Each try needs a build, so only the first is searched for.
            _bisect(
                [one for one in mattering if one.kind is kind],
                mattering[:1],
                steps,
                lambda step: [
                    c.key for c in compare(_stock(old, step), {kind}, files.digest(step.to))
                ],
            )
    return found


def run(project: Project, to: str, options: Options) -> Changes:
    if options.quick and options.perf:
        raise UsageError(f"{hints.option('quick')} does not go with {hints.option('perf')}")
    if isinstance(options.backend, InstalledPython) and not options.quick:
        raise UsageError("an installed vLLM is one release, and this compares the servers of two")
    args = foreground.words(options.args or ())
    old = PinSide(project)
    new = sides.find(project, to)
    steps = sides.between(old, new) if options.bisect else []
    with project.locked():
        files.remove(folder_of(project))
        with console.progress("Reading both releases"):
            found = interface.compare(old.tree, new.tree, args)
            near = near_patches.compare(old.tree.repo, old.commits, old.release, new.release, found)
        notes = [
            f"{side.name} is compared with {console.count(len(side.commits), 'patch')}."
            if side.commits
            else f"{side.name} is compared as upstream released it."
            for side in (old, new)
        ]
        if steps:
            _bisect(
                found,
                [one for one in found if one.matters],
                steps,
                lambda step: [c.key for c in interface.compare(old.tree, _stock(old, step).tree)],
            )
        if options.quick:
            notes.append("Only the source was read. No server ran, so replies were not compared.")
        elif any(one.yours for one in found):
            notes.append("No server ran, since the new release refuses your arguments.")
        else:
            found += _on_servers(old, new, options, steps, notes)
            notes += [] if options.perf else ["Speed and memory were not compared."]
    return Changes(FORMAT, old.name, new.name, in_order([*found, *near]), notes)
