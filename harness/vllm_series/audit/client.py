"""Talking to the one server that the user named, and turning each mishap into a sentence."""

import base64
import json
import os
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import httpx

from vllm_series.serving import sse
from vllm_series.system import files, hints
from vllm_series.system.errors import SeriesError, UsageError

KEY_VARIABLE = "OPENAI_API_KEY"

_MOST_BYTES = 64 * files.MIB
_MOST_REDIRECTS = 3


class ReplyError(SeriesError):
    """A request got no usable reply. `status` is 0 if there was no HTTP status to blame."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_refusal(self) -> bool:
        """Whether the server does not take such a request, as against failing to answer it."""
        if self.status in (httpx.codes.REQUEST_TIMEOUT, httpx.codes.TOO_MANY_REQUESTS):
            return False
        return (
            httpx.codes.is_client_error(self.status) or self.status == httpx.codes.NOT_IMPLEMENTED
        )


class Client:
    def __init__(self, url: str, timeout: float) -> None:
        try:
            self.base = httpx.URL(url.rstrip("/").removesuffix("/v1"))
        except httpx.InvalidURL as error:
            raise UsageError(f"{url} is not a URL: {error}") from None
        if self.base.scheme not in ("http", "https") or not self.base.host:
            raise UsageError(f"{url} is not a URL that starts with http:// or https://")
        self.timeout = timeout
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise UsageError(f"{KEY_VARIABLE} holds characters that a header cannot")
        # No proxy from the environment: the key goes to the given URL and nowhere else.
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx.Timeout(timeout, connect=min(timeout, 10)),
            verify=ssl.create_default_context(),
            trust_env=False,
        )

    def without_key(self, text: str) -> str:
        """A server may repeat the key in an error."""
        return text.replace(self._key, "****") if self._key else text

    def json(self, method: str, route: str, **content: Any) -> Any:
        with self._send(method, route, **content) as response:
            return self._parse(b"".join(self._chunks(response)), response)

    def events(self, route: str, **content: Any) -> Iterator[Any]:
        """Yield the JSON of each server-sent event."""
        with self._send("POST", route, **content) as response:
            if "event-stream" not in response.headers.get("content-type", ""):
                self._parse(b"".join(self._chunks(response)), response)
                raise ReplyError("the reply was not a stream")
            for payload in sse.payloads(self._chunks(response)):
                if payload != sse.DONE:
                    yield self._parse(payload, response)

    def has_websocket(self, route: str) -> bool:
        """Begin the handshake and hang up, as /openapi.json lists no WebSocket routes."""
        headers = {
            "Connection": "Upgrade",
            "Upgrade": "websocket",
            "Sec-WebSocket-Version": "13",
            "Sec-WebSocket-Key": base64.b64encode(os.urandom(16)).decode(),
        }
        with (
            suppress(httpx.HTTPError),
            self._http.stream("GET", self._url(route), headers=headers) as response,
        ):
            return response.status_code == httpx.codes.SWITCHING_PROTOCOLS
        return False

    def _url(self, route: str) -> httpx.URL:
        return httpx.URL(f"{self.base}".rstrip("/") + route)

    def _chunks(self, response: httpx.Response) -> Iterator[bytes]:
        size = 0
        deadline = time.monotonic() + self.timeout
        for chunk in response.iter_bytes():
            if (size := size + len(chunk)) > _MOST_BYTES:
                raise ReplyError(f"the reply is past the limit of {_MOST_BYTES // files.MIB} MiB")
            if time.monotonic() > deadline:
                raise httpx.ReadTimeout("too slow")
            yield chunk

    def _parse(self, data: bytes, response: httpx.Response) -> Any:
        try:
            return json.loads(data)
        except (ValueError, RecursionError):
            is_html = (
                "html" in response.headers.get("content-type", "") or data.lstrip()[:1] == b"<"
            )
            what = "an HTML page, as from a proxy or a login," if is_html else "no JSON"
            raise ReplyError(
                f"HTTP {response.status_code} with {what} and not vLLM's reply"
            ) from None

    @contextmanager
    def _send(self, method: str, route: str, **content: Any) -> Iterator[httpx.Response]:
        url = self._url(route)
        started = False
        try:
            for _ in range(_MOST_REDIRECTS + 1):
                with self._http.stream(method, url, **content) as response:
                    if not response.has_redirect_location:
                        started = True
                        self._require_success(response)
                        yield response
                        return
                    url = url.join(response.headers["location"])
                if (url.scheme, url.netloc) != (self.base.scheme, self.base.netloc):
                    where = f"{url.scheme}://{url.netloc.decode()}"
                    raise ReplyError(f"it redirects to {where}, which was not followed")
            raise ReplyError("it redirects in a circle")
        except httpx.TimeoutException:
            option = hints.option("timeout")
            raise ReplyError(f"timed out after {self.timeout:g} s; {option} allows more") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            what = "the reply was cut short" if started else "could not connect"
            raise ReplyError(self.without_key(f"{what}: {error}")) from None

    def _require_success(self, response: httpx.Response) -> None:
        status = response.status_code
        if status in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
            why = f"the key in {KEY_VARIABLE} was refused" if self._key else f"set {KEY_VARIABLE}"
            raise ReplyError(f"HTTP {status}: {why}", status)
        if not response.is_success:
            try:
                body = self._parse(b"".join(self._chunks(response)), response)
            except ReplyError as error:
                raise ReplyError(str(error), status) from None
            raise ReplyError(f"HTTP {status}: {self.message_in(body)}", status)

    def message_in(self, body: Any) -> str:
        for key in ("error", "message", "detail"):
            body = body[key] if isinstance(body, dict) and key in body else body
        return self.without_key(str(body))[:200]
