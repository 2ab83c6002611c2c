"""The port that is chosen for a server is still free when that server comes to bind it."""

import socket
from pathlib import Path

import pytest

from vllm_series.serving import server
from vllm_series.system.errors import SeriesError


def test_it_is_none_that_the_kernel_would_give_to_another_process():
    lowest, _ = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    if lowest < 32768:
        pytest.skip("this machine hands out lower ports than Linux does by default")
    assert max(server.free_port() for _ in range(50)) < lowest


def test_a_port_that_is_in_use_is_not_chosen(monkeypatch):
    port = server.free_port()
    monkeypatch.setattr(server, "_PORTS", range(port, port + 1))
    assert server.free_port() == port
    with socket.create_server((server.HOST, port)), pytest.raises(SeriesError, match="in use"):
        server.free_port()
