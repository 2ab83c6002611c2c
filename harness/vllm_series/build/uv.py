"""Running uv, with only those of the user's settings that say where and how to download."""

import os
import sys
from pathlib import Path

from vllm_series.pins import download
from vllm_series.system import cache, files, process, redact
from vllm_series.system.errors import UsageError

# Any other UV_ variable, such as UV_TORCH_BACKEND or UV_OVERRIDE, could change what is installed.
_KEPT = (
    *("UV_CACHE_DIR", "UV_CONCURRENT_", "UV_CREDENTIALS_DIR", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX"),
    *("UV_FIND_LINKS", "UV_HTTP_", "UV_INDEX", "UV_INSECURE_HOST", "UV_KEYRING_PROVIDER"),
    *("UV_NATIVE_TLS", "UV_NO_CACHE", "UV_OFFLINE", "UV_PYTHON_DOWNLOADS", "UV_PYTHON_INSTALL_"),
    "UV_SYSTEM_CERTS",
)


def uv(*args: str | Path) -> tuple[list[str | Path], dict[str, str]]:
    """Return a uv command and the environment in which to run it."""
    from uv import find_uv_bin

    # Trust the system's certificates. uv has renamed the variable, and we accept old and new uv.
    env = {"UV_NATIVE_TLS": "1", "UV_SYSTEM_CERTS": "1"}
    # A Python that uv downloads is part of the cache, and is copied with it.
    env["UV_PYTHON_INSTALL_DIR"] = str(cache.root() / "pythons")
    env |= {k: v for k, v in os.environ.items() if not k.startswith("UV_") or k.startswith(_KEPT)}
    env.pop("PYTHONPATH", None)
    if index := download.index_url():
        env["UV_DEFAULT_INDEX"] = index
    return [find_uv_bin(), "--no-config", *args], env


def run_uv(log: Path, *args: str | Path, cwd: Path | None = None) -> None:
    command, env = uv(*args)
    try:
        process.run_logged(command, log, env=env, cwd=cwd)
    finally:
        files.write(log, redact.secrets(process.read_log(log)))


def create(folder: Path, version: str, log: Path) -> Path:
    """Make an environment that can be moved, and return its interpreter.

    uv finds or downloads that version of Python. Packages already in `folder` stay.
    """
    ours = version == "{}.{}".format(*sys.version_info)
    python = str(Path(sys.executable).resolve()) if ours else version
    options = ("--allow-existing", "--no-project", "--relocatable")
    try:
        run_uv(log, "venv", *options, "--python", python, folder)
    except process.CommandError as error:
        if ours:
            raise
        raise UsageError(
            f"this pin needs Python {version}, and uv could neither find nor download it:\n"
            + process.tail(error.output, 5),
            f"Install it and put python{version} on PATH, as conda-forge's python={version} or the "
            "deadsnakes archive for Ubuntu do. Or set UV_PYTHON_INSTALL_MIRROR to a mirror of "
            "uv's Python downloads.",
        ) from None
    return folder / "bin" / "python"
