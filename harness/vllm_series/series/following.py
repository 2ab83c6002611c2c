"""The series of a pin, which may follow another's.

A follower stores only the patches that differ from its leader's, and a record. The record lists
the series in order, and has the id of the tree that it gives. So the leader's patches may apply at
an offset, and the result is still exact.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Final, Literal

import msgspec
import tomlkit

from vllm_series.pins.pin import Pin
from vllm_series.pins.whole import RECORD
from vllm_series.series import journal, mailbox, patch_files
from vllm_series.series.patch_files import PatchFile
from vllm_series.system import files, formats, hints
from vllm_series.system.errors import SeriesError
from vllm_series.system.formats import Strict
from vllm_series.system.git import Commit, Git, encode

FORMAT: Final = 1
_HEADER = "# `export` writes this file. See docs/rebasing.md.\n"
_NAMES_A_FILE = re.compile(rb"(?m)^(?:diff --git |--- a/|\+\+\+ b/|rename |copy ).*")


class Record(Strict, frozen=True):
    format: Literal[1]
    tree: str
    # A key for the leader's whole series when this was written.
    leader: str
    # The slug of each patch, in order. One that has no file of its own is the leader's.
    patches: list[str]
    # For each patch of the leader's that differs here or is left out: a key for the version of it
    # that this pin has taken in.
    made_from: dict[str, str] = {}
    # The files that are at another path in this release than in the leader's.
    paths: dict[str, str] = {}


def record_of(pin: Pin) -> Record | None:
    path = journal.current(pin.folder).get(RECORD) if pin.leader else None
    return formats.load(path, Record, newest=FORMAT) if path else None


def essence(patch: PatchFile) -> str:
    """Return a key for a patch's message and changed lines, wherever in a file those are."""
    message, _, diff = patch.mail.partition(b"\n---\n")
    return files.digest(message, *re.findall(rb"(?m)^[-+](?!-- [a/]|\+\+ [b/]).*", diff))


def _offered(leader: Sequence[PatchFile]) -> dict[str, PatchFile]:
    """Return the leader's patches by their slugs. Two with one slug cannot be told apart."""
    counts = Counter(patch.slug for patch in leader)
    return {patch.slug: patch for patch in leader if counts[patch.slug] == 1}


def _inherited(patch: PatchFile, name: str, paths: Mapping[str, str]) -> PatchFile:
    def moved(line: re.Match[bytes]) -> bytes:
        text = line[0]
        for old, new in paths.items():
            pattern = rb"( a/| b/|^rename \w+ |^copy \w+ )" + re.escape(encode(old)) + rb"(?!\S)"
            text = re.sub(pattern, rb"\g<1>" + encode(new).replace(b"\\", rb"\\"), text)
        return text

    return PatchFile(name, _NAMES_A_FILE.sub(moved, patch.mail), inherited=True)


def out_of_step(pin: Pin, problem: str) -> SeriesError:
    assert pin.leader
    return SeriesError(
        f"pin {pin.name} follows {pin.leader.name}, and {problem}",
        f"If that pin's patch files were changed, {hints.command('export', pin=pin.leader.name)} "
        "brings this one up to date. Otherwise put the files back as they were.",
    )


def load(pin: Pin, *, strict: bool = True) -> list[PatchFile]:
    """Return the whole series. Unless `strict`, a patch that its leader has lost is left out."""
    if not (pin.leader and (record := record_of(pin))):
        return patch_files.load(pin.folder)
    own = patch_files.by_name(pin.folder)
    offered = _offered(load(pin.leader, strict=strict))
    patches = []
    for number, slug in enumerate(record.patches, start=1):
        name = f"{number:04d}-{slug}.patch"
        if name in own:
            patches.append(own.pop(name))
        elif slug in offered:
            patches.append(_inherited(offered[slug], name, record.paths))
        elif strict:
            raise out_of_step(pin, f"neither has the patch {slug}")
    if own:
        raise SeriesError(
            f"{pin.folder / min(own)} is no part of the series that {RECORD} lists",
            patch_files.import_hint(pin.folder) or "Move it out of the pin's folder.",
        )
    return patches


def apply(repo: Git, pin: Pin, base: str) -> list[str]:
    """Store the series in `repo` as commits on `base`, and return them."""
    patches = load(pin)
    try:
        commits = mailbox.apply(repo, base, patches)
    except mailbox.PatchError as error:
        if patches[error.number - 1].inherited:
            raise out_of_step(pin, f"its patch {error.number} no longer applies") from None
        if not patches[error.number - 1].exported:
            error.hint = patch_files.import_hint(pin.folder)
        raise
    record = record_of(pin)
    if record and repo("rev-parse", f"{[base, *commits][-1]}^{{tree}}") != record.tree:
        raise out_of_step(pin, f"their patches no longer give the tree in its {RECORD}")
    return commits


def behind(pin: Pin) -> list[str]:
    """Return the slugs of the leader's patches whose last change a follower has not taken in."""
    if not (pin.leader and (record := record_of(pin))):
        return []
    inherited = {patch.slug for patch in load(pin, strict=False) if patch.inherited}
    return [
        slug
        for slug, patch in _offered(load(pin.leader, strict=False)).items()
        if slug not in inherited and record.made_from.get(slug) != essence(patch)
    ]


def _moved_files(theirs: PatchFile, ours: PatchFile) -> dict[str, str]:
    """Pair the files that only one of two versions of a patch changes, by their names."""
    there, here = (
        {name.decode(errors="replace") for name in re.findall(rb"(?m)^\+\+\+ b/(.*)", patch.mail)}
        for patch in (theirs, ours)
    )
    found = {}
    for old in sorted(there - here):
        same = [new for new in here - there if new.rpartition("/")[2] == old.rpartition("/")[2]]
        if len(same) == 1:
            found[old] = same[0]
    return found


def _gives(repo: Git, patch: PatchFile, commit: Commit) -> bool:
    try:
        (made,) = mailbox.apply(repo, commit.parents[0], [patch])
    except mailbox.PatchError:
        return False
    return repo.commits("-1", made)[0].content == commit.content


def stored_form(
    repo: Git,
    base: str,
    commits: Sequence[Commit],
    whole: Sequence[PatchFile],
    leader: Sequence[PatchFile],
    *,
    behind: Collection[str] = (),
    inherit: bool = True,
) -> list[PatchFile]:
    """Return the files that a follower stores for `commits`, whose patch files are `whole`.

    The last is its record. `behind` are the leader's patches that it has not taken in.
    """
    offered = _offered(leader)
    paths: dict[str, str] = {}
    for patch in whole if inherit else ():
        if patch.slug in offered:
            paths |= _moved_files(offered[patch.slug], patch)
    own = []
    differing = dict(offered)
    for commit, patch in zip(commits, whole, strict=True):
        theirs = offered.get(patch.slug) if inherit else None
        if theirs and _gives(repo, _inherited(theirs, patch.name, paths), commit):
            differing.pop(patch.slug, None)
        else:
            own.append(patch)
    record = Record(
        FORMAT,
        commits[-1].tree if commits else repo("rev-parse", f"{base}^{{tree}}"),
        patch_files.digest(leader),
        [patch.slug for patch in whole],
        {slug: essence(patch) for slug, patch in differing.items() if slug not in behind},
        dict(sorted(paths.items())),
    )
    document = tomlkit.item(msgspec.to_builtins(record))
    document["patches"].multiline(True)
    return [*own, PatchFile(RECORD, encode(_HEADER + tomlkit.dumps(document)))]
