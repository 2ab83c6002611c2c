"""Release files from the package index, verified by their sha256."""

import os
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from vllm_series.pins.pin import Download, Pin
from vllm_series.system import cache, console, files
from vllm_series.system.errors import SeriesError, UsageError

if TYPE_CHECKING:
    from packaging.version import Version
    from pypi_simple import DistributionPackage

    from vllm_series.pins.index import Index


def index_url() -> str | None:
    """Return the index that the user chose in the environment, if any."""
    names = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL")
    return next((os.environ[name] for name in names if os.environ.get(name)), None)


def _index(wanted: str) -> AbstractContextManager["Index"]:
    from vllm_series.pins import index  # Slow to import, and seldom needed.

    return index.connect(index_url(), wanted)


def _warn_if_yanked(package: "DistributionPackage") -> None:
    if package.is_yanked:
        reason = f": {package.yanked_reason}" if package.yanked_reason else ""
        console.warn(f"{package.filename} has been yanked from the package index{reason}")


def releases() -> list["Version"]:
    """Return the releases that have an sdist, and are neither yanked nor pre-releases."""
    from packaging.version import InvalidVersion, Version

    found = []
    with _index("the list of vLLM's releases") as index:
        for package in index.packages:
            with suppress(InvalidVersion):
                if package.package_type == "sdist" and not package.is_yanked:
                    found.append(Version(package.version or ""))
    return sorted({version for version in found if not version.is_prerelease})


def latest_version() -> str:
    if not (found := releases()):
        raise UsageError("the package index has no sdist of any vLLM release")
    return str(found[-1])


def find_release(version: str) -> tuple[Download, Download | None, str | None]:
    """Return a release's sdist, its x86-64 wheel, and the day on which the sdist was uploaded."""
    with _index(f"the file list of vLLM {version}") as index:
        release = [p for p in index.packages if p.version == version and "sha256" in p.digests]
    sdist = next((p for p in release if p.package_type == "sdist"), None)
    wheel = next((p for p in release if p.filename.endswith("x86_64.whl")), None)
    if sdist is None:
        raise UsageError(
            f"the package index has no sdist of vLLM {version} with a sha256",
            "Check the version. If it was released as wheels alone, give a clone at its tag.",
        )
    _warn_if_yanked(sdist)
    return (
        Download(sdist.filename, sdist.digests["sha256"]),
        Download(wheel.filename, wheel.digests["sha256"]) if wheel else None,
        sdist.upload_time.date().isoformat() if sdist.upload_time else None,
    )


def fetch(pin: Pin, item: Download) -> Path:
    """Return the verified file. A cached copy that has been damaged is downloaded again."""
    if item.path is not None:
        local = pin.folder / item.path
        if not local.is_file():
            raise SeriesError(f"{local} does not exist", f"It is named in {pin.file}.")
        _verify(pin, item, local)
        return local

    def download(folder: Path) -> None:
        with console.progress(f"Downloading {item.filename}"), _index(item.filename) as index:
            package = next((p for p in index.packages if p.filename == item.filename), None)
            if package is None:
                raise SeriesError(f"the package index has no {item.filename}", f"See {pin.file}.")
            _warn_if_yanked(package)
            target = folder / item.filename
            index.download(package, target)
        _verify(pin, item, target)

    key = item.sha256.lower()
    path = cache.entry("downloads", key, download) / item.filename
    if not path.is_file() or files.sha256(path) != key:
        files.remove(path.parent)
        cache.entry("downloads", key, download)
    return path


def _verify(pin: Pin, item: Download, path: Path) -> None:
    actual = files.sha256(path)
    if actual != item.sha256.lower():
        raise SeriesError(
            f"{item.filename} has the wrong sha256\n  expected {item.sha256}\n  found    {actual}",
            f"Check the hash in {pin.file}; if it is right, the file is damaged.",
        )
