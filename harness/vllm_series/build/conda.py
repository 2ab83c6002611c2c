"""Native libraries and compilers from conda-forge, installed without root or conda."""

import sys
from pathlib import Path

from vllm_series import injected
from vllm_series.system import cache, console, files, process


def ensure(packages: list[str], *, disk_gib: float = 1) -> Path:
    """A prefix that holds `packages`."""

    def make(prefix: Path) -> None:
        files.require_disk(prefix, disk_gib, "Installing from conda-forge")
        with console.progress(f"Installing {console.some(packages, 2)} from conda-forge"):
            # In a process of its own: rattler's threads can crash an interpreter as it exits.
            script = injected.FOLDER / "conda_install.py"
            command = [sys.executable, "-I", str(script), str(prefix), str(cache.root() / "conda")]
            process.run_logged([*command, *packages], cache.log_of(prefix))

    return cache.entry("prefixes", files.digest(*packages), make)
