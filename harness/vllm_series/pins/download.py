"""Release files from the package index, verified by their sha256."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from vllm_series.pins.pin import Download, Pin
from vllm_series.system import cache, console, files
from vllm_series.system.errors import SeriesError, UsageError

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage, PyPISimple

_TIMEOUT_SECONDS = 180


def index_url() -> str | None:
    """The index that the user chose in the environment, if any."""
    names = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL")
    return next((os.environ[name] for name in names if os.environ.get(name)), None)


@contextmanager
def _index(wanted: str) -> Iterator[tuple["PyPISimple", list["DistributionPackage"]]]:
    from pypi_simple import PYPI_SIMPLE_ENDPOINT, NoSuchProjectError, PyPISimple

    try:
        with PyPISimple(index_url() or PYPI_SIMPLE_ENDPOINT) as client:
            yield client, client.get_project_page("vllm", timeout=_TIMEOUT_SECONDS).packages
    except (OSError, NoSuchProjectError) as error:
        raise SeriesError(
            f"could not download {wanted}: {error}",
            "Check the network, the free disk and PIP_INDEX_URL, then run this again.",
        ) from None


def find_release(version: str) -> tuple[Download, Download | None, str | None]:
    """A release's sdist, its x86-64 wheel, and the day on which the sdist was uploaded."""
    with _index(f"the file list of vLLM {version}") as (_, packages):
        release = [p for p in packages if p.version == version and "sha256" in p.digests]
    sdist = next((p for p in release if p.package_type == "sdist"), None)
    wheel = next((p for p in release if p.filename.endswith("x86_64.whl")), None)
    if sdist is None:
        raise UsageError(f"the package index has no sdist of vLLM {version}")
    return (
        Download(sdist.filename, sdist.digests["sha256"]),
        Download(wheel.filename, wheel.digests["sha256"]) if wheel else None,
        sdist.upload_time.date().isoformat() if sdist.upload_time else None,
    )


def fetch(pin: Pin, item: Download) -> Path:
    """The verified file. A cached copy that has been damaged is downloaded again."""
    if item.path is not None:
        local = pin.folder / item.path
        if not local.is_file():
            raise SeriesError(f"{local} does not exist", f"It is named in {pin.file}.")
        _verify(pin, item, local)
        return local

    def download(folder: Path) -> None:
        with console.progress(f"Downloading {item.filename}"), _index(item.filename) as found:
            client, packages = found
            package = next((p for p in packages if p.filename == item.filename), None)
            if package is None:
                raise SeriesError(f"the package index has no {item.filename}", f"See {pin.file}.")
            target = folder / item.filename
            client.download_package(package, target, verify=False, timeout=_TIMEOUT_SECONDS)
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
