"""An HTTP client for the servers that the harness starts, which threads can share."""

import httpx


def shared(timeout: float, base_url: str = "") -> httpx.Client:
    """Return a client that opens a connection for each request, and uses no proxy."""
    # httpx's pool can close an idle connection that it has just given to another thread, even with
    # `max_keepalive_connections=0`. With this header, no connection is ever idle.
    return httpx.Client(
        base_url=base_url,
        timeout=timeout,
        headers={"Connection": "close"},
        limits=httpx.Limits(max_connections=None),
        trust_env=False,
    )
