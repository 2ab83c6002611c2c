"""Where the result of a rebase goes: beside the old pin, ahead of it, or in a pin's place."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tomlkit

from vllm_series import new_pin
from vllm_series.pins import defaults
from vllm_series.pins.pin import FILE_NAME, Pin
from vllm_series.pins.project import Project
from vllm_series.series import followers
from vllm_series.series.checkout import apply, backup
from vllm_series.series.checkout.state import Checkout
from vllm_series.system import console, files, hints
from vllm_series.system.errors import UsageError


def require_place(folder: Path, *, update: bool) -> None:
    if not update:
        new_pin.require_free(folder)
    elif not (folder / FILE_NAME).is_file():
        raise UsageError(
            f"there is no pin {folder.name} to update",
            f"Without {hints.option('update', True)}, the rebase makes it.",
        )


@contextmanager
def staged(project: Project, folder: Path, *, update: bool) -> Iterator[Path]:
    """Yield a folder to fill, which then becomes the pin `folder`."""
    require_place(folder, update=update)
    if not update:
        with files.staged(folder) as stage:
            yield stage
        return
    old = Project(project.root, Pin.load(folder))
    with old.locked():
        saved = backup.new_folder(old, "pin")
        followers.copy_whole(old.pin, saved)
        led = followers.of(old.pin)
        for follower in led:
            followers.detach(follower)
        with files.staged(folder) as stage:
            yield stage
        console.say(f"The pin as it was is in {saved}")
        for follower in led:
            followers.follow(Pin.load(follower.folder), folder.name)
        new = Project(project.root, Pin.load(folder))
        if old.pin.leader:
            followers.follow(new.pin, old.pin.leader.name)
        checkout = Checkout(Project(project.root, Pin.load(folder)))
        # Its commits have just been carried, and get a backup ref. Other work is left alone.
        if checkout.exists and folder == project.pin.folder and not checkout.uncommitted():
            apply.apply(checkout.project, force=True)


def lead(project: Project, folder: Path) -> None:
    """Make the old pin follow the new one. If the old one is listed as shipped, so is the new."""
    followers.follow(Pin.load(project.pin.folder), folder.name)
    console.say(f"{project.pin.name} now follows {folder.name}")
    path = folder.parent / defaults.FILE_NAME
    if path.is_file():
        document = tomlkit.parse(files.read_text(path))
        shipped = document.get("shipped", [])
        if project.pin.name in shipped and folder.name not in shipped:
            shipped.append(folder.name)
            files.write(path, tomlkit.dumps(document))
