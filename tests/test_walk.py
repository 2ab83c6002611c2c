"""Follows docs/walk.md in a copy of the project. Run it with `make test ONLY=walk`.

A `text` block after a `bash` block has pieces of what those commands print, one on each line.
"""

import os
import shutil
import subprocess
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[1]
READER = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "A Reader"), ("EMAIL", "reader@example.invalid"))
}


def test_the_walk(tmp_path):
    for name in ("ci", "harness", "patches", "scripts", "tests", "tools"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "Makefile", tmp_path)
    env = {name: value for name, value in os.environ.items() if name != "PIN"} | READER
    blocks = [
        t for t in MarkdownIt().parse((ROOT / "docs/walk.md").read_text()) if t.type == "fence"
    ]
    assert blocks
    for block, after in zip(blocks, [*blocks[1:], None], strict=True):
        if block.info != "bash":
            continue
        shown = after.content if after and after.info == "text" else ""
        done = subprocess.run(
            ["bash", "-ec", block.content],
            cwd=tmp_path,
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        print(done.stdout)
        assert (done.returncode != 0) == ("FAILED" in shown)
        assert [line for line in shown.splitlines() if line not in done.stdout] == []
