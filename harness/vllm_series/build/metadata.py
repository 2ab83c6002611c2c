"""The package metadata of a built tree. vLLM picks its platform from the version in it."""

import re
import shlex
import tomllib
from pathlib import Path

from vllm_series.build.runtime import HOST_VARIABLE, SHARE_VARIABLE
from vllm_series.pins.pin import Backend, Pin
from vllm_series.system import cache, files
from vllm_series.system.errors import SeriesError

EntryPoints = dict[str, dict[str, str]]

# The first lines are both a shell script and Python, so the interpreter's path may hold spaces.
_SCRIPT = """#!/bin/sh
'''exec' {python} "$0" "$@"
' '''
import os
import sys

from {module} import {function}

if __name__ == "__main__":
    host, flags = os.environ.get("{host_variable}"), [arg.split("=")[0] for arg in sys.argv]
    if host and flags[1:2] in (["serve"], ["launch"]) and not {{"--host", "--uds"}} & set(flags):
        sys.argv += ["--host", host]
    share, words = os.environ.get("{share_variable}"), [flag.replace("_", "-") for flag in flags]
    if share and flags[1:2] == ["serve"] and "--gpu-memory-utilization" not in words:
        sys.argv += ["--gpu-memory-utilization", share]
    sys.exit({function}())
"""


def version(pin: Pin, backend: Backend, *more: str) -> str:
    public, _, commit = pin.config.version.partition("+")
    local = ".".join(part for part in (commit, backend.local_version, *more) if part)
    return f"{public}+{local}" if local else public


def version_module(full_version: str) -> str:
    """Return the text of vllm/_version.py, with the names that setuptools-scm gives it."""
    numbers = full_version.partition("+")[0].split(".")
    release = tuple(int(found[0]) for part in numbers if (found := re.match(r"\d+", part)))
    return (
        f"__version__ = version = {full_version!r}\n__version_tuple__ = version_tuple = {release}\n"
    )


def entry_points(tree: Path, backend: Backend) -> EntryPoints:
    project = tomllib.loads(files.read_text(tree / "pyproject.toml")).get("project", {})
    scripts = project.get("scripts") or dict(
        re.findall(r"\"(vllm)=([\w.]+:\w+)\"", files.read_text(tree / "setup.py"))
    )
    if not scripts:
        raise SeriesError(f"neither pyproject.toml nor setup.py in {tree} defines `vllm`")
    return {"console_scripts": scripts, **project.get("entry-points", {}), **backend.entry_points}


def entry_points_text(groups: EntryPoints) -> str:
    return "".join(
        f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in entries.items()) + "\n"
        for group, entries in groups.items()
    )


def site(python: Path, full_version: str, groups: EntryPoints) -> Path:
    """Return a folder for PYTHONPATH with vLLM's commands in bin/.

    It also has a dist-info, unless there is no version: an installed vLLM has its own.
    """

    def make(folder: Path) -> None:
        if full_version:
            info = folder / f"vllm-{full_version}.dist-info"
            text = f"Metadata-Version: 2.1\nName: vllm\nVersion: {full_version}\n"
            files.write(info / "METADATA", text)
            files.write(info / "entry_points.txt", entry_points_text(groups))
        for name, target in groups["console_scripts"].items():
            module, _, function = target.partition(":")
            script = _SCRIPT.format(
                python=shlex.quote(str(python)),
                module=module,
                function=function,
                host_variable=HOST_VARIABLE,
                share_variable=SHARE_VARIABLE,
            )
            files.write(folder / "bin" / name, script)
            (folder / "bin" / name).chmod(0o755)

    key = files.digest(str(python), full_version, entry_points_text(groups), _SCRIPT)
    return cache.entry("sites", key, make)
