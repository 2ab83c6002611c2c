"""Commands for the user to paste, written the way that they ran the harness.

Every message that names a command or an option builds it here, so that someone who ran make reads
`make export FORCE=1`, and anyone else reads `vllm-series export --force`.
"""

import os
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

PROGRAM = "vllm-series"

Value = str | int | Path | bool | None


@dataclass(frozen=True)
class Invocation:
    """How the harness was started."""

    program: Sequence[str] = (PROGRAM,)
    by_make: bool = False
    # The `pin`, `patches` and `root` options that were given, which every hint repeats.
    given: Mapping[str, Value] = field(default_factory=dict)
    # The command that is running, and its other options that were given.
    name: str = ""
    options: Mapping[str, Value] = field(default_factory=dict)


# Not a context variable: worker threads build hints too.
_current = Invocation()


def detect() -> Invocation:
    """Read, and remove, the variables in which the Makefile and the launcher describe the call."""
    makefile = os.environ.pop("SERIES_MAKEFILE", "")
    typed_in = os.environ.pop("SERIES_TYPED_IN", "")
    launcher = os.environ.pop("SERIES_LAUNCHER", "")
    if not makefile:
        return Invocation((_shortest_name(launcher),) if launcher else (PROGRAM,))
    program = ["make"]
    if typed_in and Path(typed_in).resolve() != Path.cwd():
        program += ["-C", str(Path.cwd())]
    if Path(makefile).resolve() != Path("Makefile").resolve():
        program += ["-f", makefile]
    return Invocation(program, by_make=True)


def _shortest_name(launcher: str) -> str:
    on_path = shutil.which(PROGRAM)
    return PROGRAM if on_path and Path(on_path).samefile(launcher) else launcher


@contextmanager
def using(invocation: Invocation | None = None, **given: Value) -> Iterator[None]:
    """Within the block, hints follow `invocation` and repeat the options in `given`."""
    global _current
    outer = _current
    _current = replace(invocation or outer, given=given)
    try:
        yield
    finally:
        _current = outer


def running(name: str, options: Mapping[str, Value]) -> Invocation:
    """Return the present invocation, as one of this command."""
    return replace(_current, name=name, options=options)


def repeating() -> str:
    """Return the command that is running, to be pasted. It then reuses whatever has passed."""
    if not _current.name:
        return ""
    return command(_current.name, **{**_current.options, "fresh": None}).strip("`")


def about_new_pin(folder: Path) -> AbstractContextManager[None]:
    """Within the block, hints are for the pin that has just been made in `folder`."""
    patches = folder.parent if _current.given.get("patches") else None
    return using(None, pin=folder.name, patches=patches, root=_current.given.get("root"))


def of_new_pin(name: str, folder: Path) -> str:
    with about_new_pin(folder):
        return command(name)


def _words(name: str, value: Value) -> list[str]:
    if _current.by_make:
        text = str(int(value)) if isinstance(value, bool) else str(value)
        return [f"{name.upper()}={shlex.quote(text)}"]
    flag = "--" + name.replace("_", "-")
    if value is True:
        return [flag]
    text = shlex.quote("0" if value is False else str(value))
    return [f"{flag}={text}"] if text.startswith("-") else [flag, text]


def option(name: str, value: Value = None) -> str:
    """An option alone (`LIMIT` or `--limit`), or with its value (`LIMIT=5` or `--limit 5`)."""
    if value is None:
        return name.upper() if _current.by_make else "--" + name.replace("_", "-")
    return " ".join(_words(name, value))


def command(name: str, /, **options: Value) -> str:
    """A whole command in backquotes. An option whose value is None is left out."""
    chosen = {**_current.given, **options}
    words = [w for key, value in chosen.items() if value is not None for w in _words(key, value)]
    return f"`{' '.join([shlex.join(_current.program), name, *words])}`"
