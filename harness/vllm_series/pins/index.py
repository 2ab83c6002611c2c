"""The package index's list of vLLM's files, and downloading one of them."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import requests
from pypi_simple import (
    PYPI_SIMPLE_ENDPOINT,
    DistributionPackage,
    NoSuchProjectError,
    PyPISimple,
    UnsupportedContentTypeError,
)

from vllm_series.system.errors import SeriesError

_TIMEOUT_SECONDS = 180


class _Folders(requests.adapters.BaseAdapter):
    """Serves `file://` URLs, as pip and uv do: a folder's page is its index.html."""

    def send(self, request: requests.PreparedRequest, *_: Any, **__: Any) -> requests.Response:
        path = Path(unquote(urlsplit(request.url or "").path))
        response = requests.Response()
        response.status_code = 200
        response.url = request.url or ""
        response.request = request
        response.headers["Content-Type"] = "text/html"
        response.raw = io.FileIO(path / "index.html" if path.is_dir() else path)
        return response

    def close(self) -> None:
        """There is no connection to close."""


class _Credentials(requests.auth.HTTPBasicAuth):
    """Sent to the index's own host, also for its absolute links, and to no other."""

    def __init__(self, origin: str, user: str, password: str) -> None:
        super().__init__(user.encode(), password.encode())
        self.origin = origin

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if f"{request.url}/".lower().startswith(f"{self.origin.lower()}/"):
            super().__call__(request)
        return request


def _client(setting: str) -> PyPISimple:
    """`setting` is a URL or a folder, which uv lets a name precede, as in `name=url`."""
    named = re.fullmatch(r"(?:([\w.-]+)=)?(.*)", setting.strip(), re.DOTALL)
    assert named
    url = named[2] if "://" in named[2] else Path(named[2]).resolve().as_uri()
    scheme, _, rest = url.partition("://")
    credentials, _, address = ("", "", rest) if scheme == "file" else rest.rpartition("@")
    user, _, password = map(unquote, credentials.partition(":"))
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", named[1] or "").upper()
    user = os.environ.get(f"{prefix}_USERNAME", user)
    password = os.environ.get(f"{prefix}_PASSWORD", password)
    origin = f"{scheme}://{address.partition('/')[0]}"
    client = PyPISimple(f"{scheme}://{address}")
    client.s.auth = _Credentials(origin, user, password) if user or password else None
    client.s.mount("file://", _Folders())
    return client


@dataclass(frozen=True)
class Index:
    client: PyPISimple
    packages: list[DistributionPackage]

    def download(self, package: DistributionPackage, target: Path) -> None:
        self.client.download_package(package, target, verify=False, timeout=_TIMEOUT_SECONDS)


@contextmanager
def connect(url: str | None, wanted: str) -> Iterator[Index]:
    """Yield the index at `url`, or the default one. `wanted` names the download in an error."""
    try:
        with _client(url or PYPI_SIMPLE_ENDPOINT) as client:
            yield Index(client, client.get_project_page("vllm", timeout=_TIMEOUT_SECONDS).packages)
    except (OSError, ValueError, NoSuchProjectError, UnsupportedContentTypeError) as error:
        raise SeriesError(
            f"could not download {wanted}: {error}",
            "Check the network, the free disk space, and the index that UV_DEFAULT_INDEX or "
            "PIP_INDEX_URL names. Then run this again.",
        ) from None
