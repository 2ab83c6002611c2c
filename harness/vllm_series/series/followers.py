"""Keeping the pins that follow another up to date, and making a pin follow or stand alone."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
import tomlkit
from tomlkit.items import Array

from vllm_series.pins import layers, whole
from vllm_series.pins.pin import FILE_NAME, FORMAT, Pin, stated_settings
from vllm_series.pins.project import Project, pins_in
from vllm_series.series import carry_change, following, mailbox, patch_files
from vllm_series.series.carry_change import Series
from vllm_series.series.checkout import base, scratch
from vllm_series.series.patch_files import PatchFile
from vllm_series.system import console, files, formats, hints
from vllm_series.system.errors import SeriesError, UsageError
from vllm_series.system.git import Git

_HEADER = "# Only what differs from the pin that it follows. See docs/rebasing.md.\n"
_LINE_LENGTH = 90


def of(pin: Pin) -> list[Pin]:
    """Return the pins that follow this one directly."""
    found = []
    for folder in pins_in(pin.folder.parent).values():
        try:
            follows = formats.parse(folder / FILE_NAME, newest=FORMAT).get("follows")
        except SeriesError:  # A damaged pin says so when it is used.
            continue
        if follows == pin.name:
            found.append(Pin.load(folder))
    return found


def all_of(pin: Pin) -> Iterator[Pin]:
    """Yield the pins that follow this one, directly or not, each after its leader."""
    for follower in of(pin):
        yield follower
        yield from all_of(follower)


@contextmanager
def _scratch(pin: Pin) -> Iterator[Git]:
    with files.temporary() as folder, scratch.tree(base.repository(pin), folder / "vllm") as repo:
        scratch.keep_only(repo)
        repo("checkout", "-q", "--detach", base.TAG)
        yield repo


def _series(repo: Git, pin: Pin, patches: Sequence[PatchFile] | None = None) -> Series:
    """Apply the pin's series in `repo`, or else these `patches` to its release."""
    source = base.repository(pin)
    repo.take_objects(source)
    start = source("rev-parse", base.TAG)
    made = (
        following.apply(repo, pin, start)
        if patches is None
        else mailbox.apply(repo, start, patches)
    )
    return Series(start, repo.commits(f"{start}..{[start, *made][-1]}"))


@contextmanager
def applied(pin: Pin) -> Iterator[tuple[Git, Series]]:
    """Yield a temporary repository with the pin's series, as its files have it."""
    with _scratch(pin) as repo:
        yield repo, _series(repo, pin)


def _stored(
    repo: Git, series: Series, leader: Sequence[PatchFile], behind: Sequence[str], *, inherit: bool
) -> list[PatchFile]:
    patches = mailbox.write(repo, series.commits)
    return following.stored_form(
        repo, series.base, series.commits, patches, leader, behind=behind, inherit=inherit
    )


def _store(repo: Git, pin: Pin, series: Series, behind: Sequence[str], *, inherit: bool) -> None:
    assert pin.leader
    leader = following.load(Pin.load(pin.leader.folder), strict=False)
    patch_files.store(pin.folder, _stored(repo, series, leader, behind, inherit=inherit))


@dataclass(frozen=True)
class _Update:
    pin: Pin
    old: Series
    new: Series
    behind: list[str]


def _updates(repo: Git, pin: Pin, old: Series, new: Series) -> Iterator[_Update]:
    """Yield the new series of each pin that follows `pin`, directly or not, leaders first."""
    for follower in of(pin):
        with console.progress(f"Carrying the change to {follower.name}"):
            # Not checked against its record: the leader's files may have come from a merge.
            try:
                own = _series(repo, follower, following.load(follower, strict=False))
            except mailbox.PatchError as error:
                raise SeriesError(
                    f"pin {follower.name} follows {pin.name}, and does not apply: {error}",
                    f"Put the patch files of both back as they were, then make the change in the "
                    f"checkout of {pin.name} and export it. Nothing was written.",
                ) from None
            found = carry_change.carry(repo, old, new, own)
        before, after = (
            {patch.slug: following.essence(patch) for patch in mailbox.write(repo, series.commits)}
            for series in (old, new)
        )
        changed = {slug for slug in after if before.get(slug) != after[slug]}
        has = {slug for slug, _ in found.series.by_key}
        missed = changed & {*found.failed, *(after.keys() - has)}
        yield _Update(follower, own, found.series, [*following.behind(follower), *missed])
        yield from _updates(repo, follower, own, found.series)


def _are_in_step(pin: Pin) -> bool:
    key = patch_files.digest(following.load(pin, strict=False))
    records = ((one, following.record_of(one)) for one in of(pin))
    return all(record and record.leader == key and _are_in_step(one) for one, record in records)


@contextmanager
def kept_up(project: Project, source: Git, old: Series, new: Series) -> Iterator[None]:
    """The block replaces the pin's series `old` with `new`. Its followers get the same change.

    Meanwhile they store their whole series, so that each still applies if the run is cut short.
    """
    if not of(project.pin) or (old == new and _are_in_step(project.pin)):
        yield
        return
    with _scratch(project.pin) as repo, ExitStack() as locks:
        repo.take_objects(source)
        updates = list(_updates(repo, project.pin, old, new))

        for update in updates:
            locks.enter_context(Project(project.root, update.pin).locked())
        for update in reversed(updates):
            _store(repo, update.pin, update.old, following.behind(update.pin), inherit=False)
        yield
        for update in updates:
            _store(repo, update.pin, update.new, update.behind, inherit=True)
            console.say(f"{update.pin.folder} follows with {len(update.new.commits)} patches")


def describe_behind(pin: Pin) -> Iterator[str]:
    if pin.leader:
        for slug in following.behind(pin):
            yield f"{pin.name} lacks the latest change to the patch {slug} of {pin.leader.name}"


def require_none_behind(pin: Pin) -> None:
    lines = {line: follower for follower in all_of(pin) for line in describe_behind(follower)}
    if lines:
        name = next(iter(lines.values())).name
        raise SeriesError(
            f"{pin.name} is exported, but a change does not carry:{console.bullets(lines)}",
            f"That pin keeps the patch as it was. Run {hints.command('apply', pin=name)}, make the "
            f"change in its checkout, and run {hints.command('export', pin=name)}. If it needs no "
            f"such change, run {hints.command('export', pin=name, force=True)}.",
        )


def _write_whole(pin: Pin, patches: Sequence[PatchFile], folder: Path) -> None:
    """Write the patches first, since a follower may store all of its own."""
    for name, path in whole.other_files(pin).items():
        if path != folder / name:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, folder / name)
    text = tomlkit.dumps(whole.document(pin))
    patch_files.store(folder, patches)
    files.write(folder / FILE_NAME, text)


def whole_series(pin: Pin) -> list[PatchFile]:
    """Return patch files that apply exactly to the pin's own release."""
    if not pin.leader:
        return patch_files.load(pin.folder)
    with applied(pin) as (repo, series):
        return mailbox.write(repo, series.commits)


def copy_whole(pin: Pin, folder: Path) -> None:
    """Write a copy of the pin that follows no other."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise SeriesError(f"{folder} exists already", "It was left as it is.")
    with files.staged(folder) as stage:
        _write_whole(pin, whole_series(pin), stage)


def detach(pin: Pin) -> None:
    """Make a follower store all of its patches, settings and files."""
    with _scratch(pin) as repo, _stored_again(repo, pin):
        _write_whole(pin, whole_series(pin), pin.folder)


def follow(pin: Pin, name: str) -> None:
    """Make `pin` follow the pin of that name. Its series and its settings stay what they are."""
    pins = pins_in(pin.folder.parent)
    if name not in pins:
        raise UsageError(
            f"there is no pin {name!r} beside {pin.folder}", f"Pins: {', '.join(pins)}."
        )
    leader = above = Pin.load(pins[name])
    while above.name != pin.name and above.leader:
        above = above.leader
    if above.name == pin.name:
        raise UsageError(f"{pin.name} cannot follow {name}, which is itself or follows it")
    if pin.leader:
        detach(pin)
        pin = Pin.load(pin.folder)
    with applied(pin) as (repo, series):
        stored = _stored(repo, series, following.load(leader), [], inherit=True)
        with _stored_again(repo, pin):
            _store_settings_as_follower(pin, leader)
            patch_files.store(pin.folder, stored)


@contextmanager
def _stored_again(repo: Git, pin: Pin) -> Iterator[None]:
    """The block changes how `pin` stores its patches, from which its followers take theirs."""
    with ExitStack() as stack:
        for follower in of(pin):
            stack.enter_context(_stored_again(repo, follower))
            series, behind = _series(repo, follower), following.behind(follower)
            stack.callback(_store, repo, follower, series, behind, inherit=True)
            _store(repo, follower, series, behind, inherit=False)
        yield


def _store_settings_as_follower(pin: Pin, leader: Pin) -> None:
    """Also remove the files that the leader has too."""
    theirs = whole.other_files(leader)
    same = {
        name: path
        for name, path in whole.other_files(pin).items()
        if name in theirs and theirs[name].read_bytes() == path.read_bytes()
    }
    settings, under = stated_settings(pin.folder), stated_settings(leader.folder)
    if settings["format"] == 1:
        settings.pop("accuracy", None)
        settings["gate"] = msgspec.to_builtins(pin.gate)
    for lock in [name for name in same if name.endswith(".lock")]:
        environment = lock.removesuffix(".lock")
        spec = under.get("environments", {}).get(environment)
        own = settings.get("environments", {}).get(environment)
        if spec is None or own is None or spec.get("files") or _undated(spec) != _undated(own):
            del same[lock]
        else:
            settings["environments"][environment] = spec
    own_settings = {"format": FORMAT, "follows": leader.name} | layers.difference(under, settings)
    document = tomlkit.item(own_settings | {"format": FORMAT})
    _wrap_long_lists(document)
    files.write(pin.file, _HEADER + tomlkit.dumps(document))
    for path in same.values():
        path.unlink()


def _wrap_long_lists(item: object) -> None:
    if isinstance(item, Array):
        item.multiline(len(item.as_string()) > _LINE_LENGTH)
    elif isinstance(item, dict):
        for value in item.values():
            _wrap_long_lists(value)


def _undated(spec: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in spec.items() if key != "exclude_newer"}
