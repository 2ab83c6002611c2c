"""Which file of the tree a path in someone else's patch can mean."""

from collections.abc import Container
from dataclasses import dataclass

PACKAGE = "vllm"
_INSTALLED = ("site-packages", "dist-packages")


@dataclass(frozen=True)
class Prefix:
    """A way to read a path: take off its first `strip` parts, and put the rest under `folder`."""

    strip: int
    folder: str = ""

    def apply(self, written: str) -> str:
        return "/".join(filter(None, [self.folder, *_parts(written)[self.strip :]]))

    def describe(self, written: str) -> str:
        taken = "/".join(_parts(written)[: self.strip])
        steps = []
        if self.strip:
            steps.append(f"took off {taken}/")
        if self.folder:
            steps.append(f"put it under {self.folder}/")
        return " and ".join(steps)


def _parts(written: str) -> list[str]:
    """Split as GNU patch counts: a leading slash is a part, and two slashes are one."""
    first, *rest = written.split("/")
    return [first, *filter(None, rest)]


def readings(written: str, folders: Container[str], strip: int | None) -> dict[str, Prefix]:
    """Return the paths that `written` can stand for. `folders` are those that the tree has.

    Only a part that is plainly no folder of vLLM's is taken off, so `v1/utils.py` is never read
    as `utils.py`.
    """
    parts = _parts(written)
    installed = [at + 1 for at, part in enumerate(parts[:-1]) if part in _INSTALLED]
    if strip is not None:
        found = [Prefix(strip), Prefix(strip, PACKAGE)]
    elif installed:
        found = [Prefix(installed[-1])]
    else:
        found = []
        for at, part in enumerate(parts):
            if at <= 1 or PACKAGE in parts[at - 1 : at + 1] or parts[at - 1] == ".":
                found.append(Prefix(at))
                if part != PACKAGE:
                    found.append(Prefix(at, PACKAGE))
            is_known = part in folders or f"{PACKAGE}/{part}" in folders
            if is_known and part != PACKAGE and (PACKAGE in parts[:at] or at <= bool(parts[0])):
                break
    result: dict[str, Prefix] = {}
    for prefix in found:
        rest = parts[prefix.strip :]
        if rest and not {"", ".", "..", ".git"} & {part.lower() for part in rest}:
            result.setdefault(prefix.apply(written), prefix)
    return result


def known_depth(written: str, prefix: Prefix, folders: Container[str]) -> int:
    """Count the folders of the written path that the tree has. For a new file, that is the sign."""
    parts = _parts(written)[prefix.strip : -1]
    path = prefix.folder
    for depth, part in enumerate(parts):
        if (path := f"{path}/{part}".lstrip("/")) not in folders:
            return depth
    return len(parts)
