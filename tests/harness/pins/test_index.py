"""Package indexes as companies run them."""

import base64
import http.server
import threading

import pytest

from world import World, write

PASSWORD = "s3cret/p@ss"


@pytest.fixture
def remote(tmp_path):
    world = World(tmp_path / "p")
    world.replace(world.toml, 'path = "../../vllm-1.0.tar.gz"', "")
    return world


@pytest.fixture
def index(remote):
    """A password-protected index with absolute links and one yanked release."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            wanted = "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()
            link = f"http://{self.headers['Host']}/files/vllm-1.0.tar.gz"
            page = f'<a href="{link}" data-yanked="broken">vllm-1.0.tar.gz</a>'.encode()
            self.send_response(200 if self.headers["Authorization"] == wanted else 401)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(page if self.path.endswith("/") else remote.sdist.read_bytes())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}/simple"
        server.shutdown()


def using(url, tmp_path):
    return {"UV_DEFAULT_INDEX": url, "XDG_CACHE_HOME": str(tmp_path / "cold"), "no_proxy": "*"}


@pytest.mark.parametrize("form", ["http://me:s3cret%2Fp%40ss@{}", "corp=http://me:s3cret/p@ss@{}/"])
def test_credentials_reach_absolute_links_and_a_yanked_release_is_named(
    remote, index, tmp_path, form
):
    output = remote.ok("apply", env=using(form.format(index), tmp_path))
    assert "has been yanked from the package index: broken" in output and "s3cret" not in output


@pytest.mark.slow
def test_a_password_is_in_no_message_log_or_report(remote, index, tmp_path):
    env = using(f"http://me:wrong-password@{index}", tmp_path)
    output = remote.start("check", "--verbose", env=env).communicate()[0]
    assert "401" in output
    remote.replace(remote.toml, "[sdist]", '[sdist]\npath = "../../vllm-1.0.tar.gz"')
    output += remote.refused("check", env=env | {"UV_CACHE_DIR": str(tmp_path / "uv")})
    written = [*remote.work.glob("report/*.*"), *tmp_path.glob("cold/**/*.log")]
    assert len(written) > 3
    assert "wrong-password" not in output + "".join(path.read_text() for path in written)


def test_an_index_in_a_folder(remote, tmp_path):
    page = f'<a href="../../p/vllm-1.0.tar.gz#sha256={remote.sha256}">vllm-1.0.tar.gz</a>'
    write(tmp_path, {"my index/vllm/index.html": page})
    remote.ok("apply", env=using((tmp_path / "my index").as_uri(), tmp_path))
