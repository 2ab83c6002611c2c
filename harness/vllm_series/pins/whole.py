"""All of a pin's settings and files, with those that it takes from the pin that it follows."""

from pathlib import Path
from typing import Any

import tomlkit

from vllm_series.pins import layers
from vllm_series.pins.pin import FILE_NAME, Pin
from vllm_series.system import files

# In a follower's folder, it says how its patches are made of its leader's.
RECORD = "series.toml"
PATCH_SUFFIXES = (".patch", ".diff", ".eml", ".mbox", ".mbx", ".patch.txt", ".diff.txt")


def document(pin: Pin) -> Any:
    """Return the upstream.toml of a pin that follows none, as a document of tomlkit's."""
    own = tomlkit.parse(files.read_text(pin.file))
    return layers.following(document(pin.leader), own) if pin.leader else own


def other_files(pin: Pin) -> dict[str, Path]:
    """Return its files by their names, apart from its patches and its upstream.toml."""
    found = {}
    if pin.leader:
        found = {n: p for n, p in other_files(pin.leader).items() if not n.endswith(".lock")}
        locks = map(pin.lock_file, pin.config.environments)
        found |= {lock.name: lock for lock in locks if lock.exists()}
    for path in files.files_under(pin.folder):
        name = str(path.relative_to(pin.folder))
        if not (name in (FILE_NAME, RECORD) or name[0] == "." or name.endswith(PATCH_SUFFIXES)):
            found[name] = path
    return found
