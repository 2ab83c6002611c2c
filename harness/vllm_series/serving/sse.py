"""Server-sent events, in which vLLM streams a reply."""

from collections.abc import Iterable, Iterator

DONE = b"[DONE]"


def payloads(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield what follows each `data:`, as soon as its line is whole. That is JSON, or `DONE`."""
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            if line.startswith(b"data:"):
                yield line.removeprefix(b"data:").strip()
