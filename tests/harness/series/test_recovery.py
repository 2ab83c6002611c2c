"""Kills, full disks, cut downloads and runs at the same time."""

import http.server
import itertools
import os
import resource
import shutil
import signal
import threading

import pytest

from vllm_series.system import files
from world import ROOT, World, write

# Kills the harness just before its Nth change to the disk or start of a program.
KILLER = """
import os, signal, sys
left = int(os.environ["KILL_AT"])
def hook(event, args):
    global left
    changes = event in ("subprocess.Popen", "os.rename", "os.remove")
    if changes and "/vllm-series-" not in str(args[0]):
        left -= 1
        if left == 0:
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(hook)
"""


def kills(world, tmp_path, *command, step=1):
    """Run `command` from the same start again and again, killed ever later; yields after each."""
    write(tmp_path, {"killer/sitecustomize.py": KILLER})
    shutil.copytree(world.root, tmp_path / "start", symlinks=True)
    for point in itertools.count(1, step):
        env = {"PYTHONPATH": f"{ROOT / 'harness'}:{tmp_path / 'killer'}", "KILL_AT": str(point)}
        status, output = world.run(*command, env=env | {"TMPDIR": str(tmp_path)}, cwd=tmp_path)
        if status != -signal.SIGKILL:
            assert status == 0 and point > 5, output
            return
        yield
        shutil.rmtree(world.root)
        shutil.copytree(tmp_path / "start", world.root, symlinks=True)


@pytest.mark.parametrize("start", ["no checkout", "stale checkout"])
def test_apply_recovers_from_a_kill_at_any_point(series, tmp_path, start):
    series.patch(2).unlink()
    expected = series.git("rev-parse", "HEAD~")
    if start == "no checkout":
        shutil.rmtree(series.work)
    for _ in kills(series, tmp_path, "apply"):
        series.ok("apply")
        assert series.git("rev-parse", "HEAD") == expected
        assert series.git("status", "--porcelain") == ""


def test_export_recovers_from_a_kill_at_any_point(series, tmp_path):
    series.git("reset", "-q", "--hard", "HEAD~")
    series.commit("[Doc] Another name", {"docs/other.md": "x\n"})
    history = series.history()
    for _ in kills(series, tmp_path, "export"):
        series.ok("export")
        assert list(series.patches()) == ["0001-lower-the-limit.patch", "0002-another-name.patch"]
        assert series.history() == history


def test_a_patch_file_edited_after_a_killed_export_is_kept(series, tmp_path):
    series.commit("Third", {"third": "x\n"})
    for _ in kills(series, tmp_path, "export", step=2):
        series.replace(series.patch(1), "It was too high.", "My words.")
        series.ok("status")
        assert b"My words." in series.patch(1).read_bytes()


def test_rebase_recovers_from_a_kill(series, tmp_path):
    series.patch(2).unlink()
    command = ("rebase", "--to", str(series.sdist), "--name", "next")
    for _ in kills(series, tmp_path, *command, step=3):
        if (series.work / "rebase/next").exists() or not (series.pin.parent / "next").exists():
            series.ok(*command)
        assert (series.pin.parent / "next" / series.patch(1).name).exists()


def test_edits_made_after_a_cut_refresh_are_saved(series):
    record = series.checkout / ".git/vllm-series.json"
    series.replace(record, '"switching": ""', f'"switching": "{series.git("rev-parse", "HEAD")}"')
    write(series.checkout, {".git/index.lock": "", "docs/guide.md": "mine"})
    series.ok("apply")
    backup = series.git("for-each-ref", "--format=%(refname)", "refs/backup")
    assert series.git("show", f"{backup}:docs/guide.md") == "mine"


def small_disk():
    """No file can grow past 20 kB: writes fail part-way, as they do when a disk fills."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))


def test_a_full_disk_loses_nothing_and_the_next_run_works(series):
    before = series.patches()
    series.commit("Large", {"large.txt": "a line\n" * 10_000})
    output = series.refused("export", preexec_fn=small_disk)
    assert "Free some disk space" in output and "Large" not in output
    assert series.patches() == before
    series.ok("export")

    shutil.rmtree(series.work)
    series.refused("apply", preexec_fn=small_disk)
    assert not series.checkout.exists()
    series.ok("apply")


def test_a_cut_download_is_not_kept(tmp_path):
    world = World(tmp_path / "p")
    world.replace(world.toml, 'path = "../../vllm-1.0.tar.gz"', "")
    data, served = world.sdist.read_bytes(), []

    class Index(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            page = self.path.endswith("/")
            body = b'<a href="/vllm-1.0.tar.gz">vllm-1.0.tar.gz</a>' if page else data
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            served.extend([] if page else [self.path])
            self.wfile.write(body[:100] if served == [self.path] else body)

    with http.server.HTTPServer(("127.0.0.1", 0), Index) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {
            "UV_DEFAULT_INDEX": f"http://127.0.0.1:{server.server_port}/simple/",
            "XDG_CACHE_HOME": str(tmp_path / "cold"),
            "no_proxy": "127.0.0.1",
        }
        assert "could not download vllm-1.0.tar.gz" in world.refused("apply", env=env)
        world.ok("apply", env=env)
        server.shutdown()
    assert len(served) == 2


def test_a_second_run_waits_for_the_first(series):
    series.patch(2).unlink()
    head = series.git("rev-parse", "HEAD")
    with files.locked(series.root / "work" / ".1.0.lock"):
        second = series.start("apply")
        assert "Waiting for another run" in second.stdout.readline()
        assert series.git("rev-parse", "HEAD") == head
    second.communicate()
    assert second.returncode == os.EX_OK
    assert series.git("rev-parse", "HEAD") != head
