"""Locked, hash-checked Python environments, made with uv."""

import os
import platform
import re
import sys
from pathlib import Path

from vllm_series.pins import download
from vllm_series.pins.pin import Pin
from vllm_series.pins.project import Project
from vllm_series.system import cache, console, files, hints, process
from vllm_series.system.errors import SeriesError, UsageError

_MAX_LOCK_BYTES = 16 * files.MIB
_PLATFORM = "x86_64-manylinux_2_34"
# Options in upstream's requirement files that would name an index in a lock.
_INDEX_OPTION = re.compile(r"^--(extra-index-url|index-url|find-links)\b.*$", re.MULTILINE)


def uv(*args: str | Path) -> tuple[list[str | Path], dict[str, str]]:
    """A uv command and its environment."""
    from uv import find_uv_bin

    # Trust the system's certificates. uv has renamed the variable, and we accept old and new uv.
    env = {"UV_NATIVE_TLS": "1", "UV_SYSTEM_CERTS": "1", **os.environ}
    env.pop("PYTHONPATH", None)
    if index := download.index_url():
        env["UV_DEFAULT_INDEX"] = index
    return [find_uv_bin(), "--no-config", *args], env


def run_uv(log: Path, *args: str | Path, cwd: Path | None = None) -> None:
    command, env = uv(*args)
    process.run_logged(command, log, env=env, cwd=cwd)


def create(folder: Path, version: str, log: Path) -> Path:
    """An empty environment; returns its interpreter. uv finds or downloads the version."""
    ours = version == "{}.{}".format(*sys.version_info)
    python = str(Path(sys.executable).resolve()) if ours else version
    run_uv(log, "venv", "--allow-existing", "--no-project", "--python", python, folder)
    return folder / "bin" / "python"


def ensure(pin: Pin, name: str) -> Path:
    """The folder of a pin's environment. It holds vLLM's dependencies, never vLLM."""
    spec, lock = pin.environment(name), pin.lock_file(name)
    if not lock.is_file():
        raise UsageError(f"{lock} does not exist", f"Run {hints.command('lock', pin=pin.name)}.")
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise UsageError("the lock files are for Linux on x86-64, and this machine is not that")
    requirements = files.read_text(lock, _MAX_LOCK_BYTES)

    def make(folder: Path) -> None:
        files.require_disk(folder, spec.disk_gib, f"The {name} environment")
        with console.progress(f"Installing the {name} environment of {pin.config.version}"):
            log = cache.log_of(folder)
            python = create(folder, pin.config.python, log)
            run_uv(log, "pip", "sync", "--require-hashes", "--python", python, lock)

    key = files.digest(pin.config.python, requirements)
    folder = cache.entry("environments", key, make)
    if not (folder / "bin" / "python").exists():  # Its interpreter has been uninstalled.
        files.remove(folder)
        cache.entry("environments", key, make)
    return folder


def versions(pin: Pin, name: str) -> dict[str, str]:
    """The version of each package in a lock file, by its normalised name."""
    text = files.read_text(pin.lock_file(name), _MAX_LOCK_BYTES)
    return dict(re.findall(r"^([\w.-]+)==([^\s;]+)", text, re.MULTILINE))


def activated(folder: Path) -> dict[str, str]:
    """The process environment for the harness's own use of an environment's programs."""
    env = {**os.environ, "PATH": f"{folder / 'bin'}:{os.environ.get('PATH', os.defpath)}"}
    # With bytecode, a server starts in a third of the time.
    for name in ("PYTHONPATH", "PYTHONHOME", "PYTHONDONTWRITEBYTECODE", "PYTEST_ADDOPTS"):
        env.pop(name, None)
    return env


def lock(project: Project, tree: Path) -> list[Path]:
    """Resolve every environment of a pin against `tree`, then rewrite the lock files."""
    pin = project.pin
    with project.locked():
        resolved = {
            pin.lock_file(name): resolve(pin, name, tree) for name in pin.config.environments
        }
        for path, text in resolved.items():
            files.write(path, text)
    return list(resolved)


def resolve(pin: Pin, name: str, tree: Path) -> str:
    """The text of a lock file: versions and hashes, and no index's address."""
    spec = pin.environment(name)
    wanted = [*(_requirements(pin, tree / file) for file in spec.files), *spec.packages]
    command, env = uv(
        *("pip", "compile", "-", "--generate-hashes", "--no-header", "--no-annotate"),
        *("--python", sys.executable, "--python-version", pin.config.python),
        *("--python-platform", _PLATFORM),
        *(("--exclude-newer", spec.exclude_newer) if spec.exclude_newer else ()),
    )
    with console.progress(f"Resolving the {name} environment"):
        try:
            return process.run(command, env=env, stdin="\n".join(wanted).encode()).stdout.decode()
        except process.CommandError as error:
            raise SeriesError(
                f"cannot resolve the {name} environment:\n{process.tail(error.output)}",
                f"Adjust [environments.{name}] in {pin.file}. No lock file was changed.",
            ) from None


def _requirements(pin: Pin, path: Path) -> str:
    if not path.is_file():
        raise SeriesError(f"{path} does not exist", f"Correct `files` in {pin.file}.")
    text = _INDEX_OPTION.sub("", files.read_text(path))
    include = re.compile(r"^-r +(\S+).*$", re.MULTILINE)
    return include.sub(lambda found: _requirements(pin, path.parent / found[1]), text)
