"""No connection to a server is used twice, so one thread cannot close another's."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from vllm_series.serving import http_client, server


class EchoesTheCallersPort(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = str(self.client_address[1]).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def url():
    with ThreadingHTTPServer((server.HOST, 0), EchoesTheCallersPort) as listening:
        threading.Thread(target=listening.serve_forever, args=(0.01,)).start()
        yield f"http://{server.HOST}:{listening.server_port}"
        listening.shutdown()


def connections(client, url):
    with client:
        return len({client.get(url).text for _ in range(3)})


def test_each_request_has_its_own_connection(url):
    assert connections(httpx.Client(trust_env=False), url) == 1
    assert connections(http_client.shared(timeout=10), url) > 1
