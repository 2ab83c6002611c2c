"""Python environments, installed from a pin's lock files into the cache."""

import os
import platform
import sys
from collections.abc import Mapping
from pathlib import Path

from vllm_series.build import locks, uv
from vllm_series.pins.pin import Pin
from vllm_series.system import cache, console, files, hints, process
from vllm_series.system.errors import UsageError

# Variables that vLLM and the tests never see. Those of Python and pytest could switch off asserts,
# tests or bytecode; those of pip and uv can hold passwords; and the rest differ from one terminal
# or CI job to the next, which would keep a saved result from ever being reused.
_HIDDEN_PREFIXES = (
    *("PYTHON", "PYTEST_", "PIP_", "UV_", "SERIES_", "MAKE", "SSH_", "TERM", "TMUX", "XDG_SESSION"),
    *("GITHUB_", "RUNNER_", "VSCODE_", "DBUS_", "BASH_FUNC_"),
)
_HIDDEN = {
    "_",
    "COLUMNS",
    "LINES",
    "MFLAGS",
    "OLDPWD",
    "PWD",
    "SHLVL",
    "PIN",
    "BACKEND",
    "WINDOWID",
}


def ensure(pin: Pin, name: str, tree: Path | None = None) -> Path:
    """Return the folder of a pin's environment. It holds vLLM's dependencies, never vLLM.

    A missing lock file is made first, from the requirement files in `tree`.
    """
    spec = pin.environment(name)
    lock = pin.lock_file(name)
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise UsageError("the lock files are for Linux on x86-64, and this machine is not that")
    if not lock.is_file():
        if spec.files and tree is None:
            raise UsageError(
                f"{lock} does not exist", f"Run {hints.command('lock', pin=pin.name)}."
            )
        with files.locked(cache.root() / "environments" / "resolving.lock"):
            if not lock.is_file():
                files.write(lock, locks.resolve(pin, name, tree or pin.folder))
                console.say(f"Wrote {lock}; keep it with the pin")

    def make(folder: Path) -> None:
        files.require_disk(folder, spec.disk_gib, f"The {name} environment")
        with console.progress(f"Installing the {name} environment of {pin.config.version}"):
            log = cache.log_of(folder)
            python = uv.create(folder, pin.config.python, log)
            # The text that is in the key is installed, even if the lock file has changed since.
            files.write(copy := folder / lock.name, text)
            uv.run_uv(log, "pip", "sync", "--require-hashes", "--python", python, copy)

    text = locks.read(pin, name)
    folder = cache.entry("environments", key(pin, text), make)
    if not (folder / "bin" / "python").exists():  # The cache moved, or its Python was uninstalled.
        for link in (folder / "bin").glob("python*"):
            if link.is_symlink():
                link.unlink()
        uv.create(folder, pin.config.python, cache.log_of(folder))
    return folder


def key(pin: Pin, lock: str) -> str:
    return files.digest("relocatable", pin.config.python, lock)


def package_folders(folder: Path) -> list[Path]:
    return sorted(folder.glob("lib/python*/site-packages"))


def inherited() -> dict[str, str]:
    """Return the user's variables that reach the programs which the harness runs for itself."""
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith(process.LEASH_PREFIX)
        or not (name.startswith(_HIDDEN_PREFIXES) or name in _HIDDEN)
    }


def activated(folder: Path) -> dict[str, str]:
    """Return the variables with which the harness runs an environment's programs."""
    return {**inherited(), "PATH": f"{folder / 'bin'}:{os.environ.get('PATH', os.defpath)}"}


def without_proxy(outer: Mapping[str, str]) -> dict[str, str]:
    """Return `no_proxy` in both spellings, with loopback added to the user's own hosts."""
    hosts = [*outer.get("no_proxy", "").split(","), *outer.get("NO_PROXY", "").split(",")]
    listed = dict.fromkeys(filter(None, map(str.strip, [*hosts, "127.0.0.1", "localhost"])))
    return dict.fromkeys(("no_proxy", "NO_PROXY"), "*" if "*" in listed else ",".join(listed))
