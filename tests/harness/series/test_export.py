import random

import pytest

import vllm_series
from vllm_series.series import export
from vllm_series.series.checkout import exportable
from vllm_series.system.errors import SeriesError
from world import LIMITS, write

HOSTILE_CONFIG = """
[diff]
noprefix = true
algorithm = patience
context = 7
renames = false
[core]
abbrev = 20
autocrlf = true
hooksPath = {hooks}
[apply]
whitespace = fix
[commit]
gpgsign = true
[format]
signature = mine
numbered = true
signOff = true
[status]
showUntrackedFiles = no
"""


def test_an_unchanged_series_changes_no_byte(series):
    before = series.patches()
    stamp = series.patch(1).stat().st_mtime_ns
    series.ok("export")
    assert series.patches() == before
    assert series.patch(1).stat().st_mtime_ns == stamp


def test_changing_one_patch_leaves_the_others_files_alone(series):
    before = series.patches()
    series.commit("[Doc] Describe it well", {}, "--amend")
    series.ok("export")
    assert list(series.patches()) == ["0001-lower-the-limit.patch", "0002-describe-it-well.patch"]
    assert series.patch(1).read_bytes() == before["0001-lower-the-limit.patch"]


def test_awkward_commits_survive(world):
    subject = "[Bugfix][Core] Gérer 日本語 " + "and a very long subject " * 6 + "too"
    author = ("--author", "Zoë O'Müller, Jr <z@example.org>", "--date", "2020-02-03T04:05:06+05:30")
    files = {
        "crlf.bat": b"one\r\ntwo\r\n",
        "latin1.txt": b"caf\xe9\n",
        "blob.bin": bytes(range(256)),
        "with space/ünï.txt": "no final newline",
        "empty": "",
        "trailing.txt": "space \n\n\n",
    }
    message = f"{subject}\n\n# Not a comment\nFrom here on.\n\nSigned-off-by: Z <z@example.org>"
    world.commit(message, files, *author)
    (world.checkout / "crlf.bat").chmod(0o755)
    (world.checkout / "link").symlink_to("crlf.bat")
    renamed = {"vllm/limits.py": None, "vllm/new name.py": LIMITS, "crlf.bat": b"one\r\n2\r\n"}
    world.commit("Re: [x] 日本語", renamed | {"blob.bin": None})
    history = world.history()
    world.ok("export")
    world.fresh()
    assert world.history() == history


@pytest.mark.parametrize(
    "body",
    [
        b"Above.\n---\nBelow.",
        b"Above.\n\ndiff --git a/x b/x\nnew file mode 100644\n"
        b"--- /dev/null\n+++ b/x\n@@ -0,0 +1 @@\n+x",
        b"Index: a list",
        b"From: Someone Else <else@example.org>\n\nBody.",
    ],
    ids=["dashes", "diff", "index", "from"],
)
def test_a_message_that_would_be_changed_is_refused_by_name(series, body):
    before = series.patches()
    series.commit(b"The culprit\n\n" + body, {"new.py": "x\n"})
    assert '"The culprit"' in series.refused("export")
    assert series.patches() == before


def test_an_empty_commit_is_refused(series):
    series.commit("Nothing", {}, "--allow-empty")
    assert '"Nothing" is empty' in series.refused("export")


def test_a_merge_is_refused(series):
    series.git("switch", "-qc", "side", "base")
    series.commit("Side", {"side": "x"})
    series.git("switch", "-q", "patched")
    series.git("merge", "-m", "Join", "side")
    assert '"Join" is a merge' in series.refused("export")


def test_a_rebase_under_way_is_refused(series):
    before = series.patches()
    series.git("-c", "sequence.editor=sed -i s/pick/edit/", "rebase", "-i", "base")
    assert "rebase is under way" in series.refused("export")
    assert series.patches() == before


def test_uncommitted_edits_are_kept_and_mentioned(series):
    series.commit("Third", {"third": "x\n"})
    write(series.checkout, {"third": "edited"})
    assert "edits to third" in series.ok("export")
    assert (series.checkout / "third").read_text() == "edited"


def test_patch_files_that_changed_meanwhile_are_not_overwritten_without_a_backup(series):
    series.commit("Third", {"third": "x\n"})
    series.replace(series.patch(2), "Because.", "A colleague's reason.")
    assert "has changed since" in series.refused("export")
    series.ok("export", "--force")
    assert "colleague" in next(series.work.glob("backups/*/0002-*")).read_text()


def test_the_users_git_setup_changes_nothing(series, tmp_path):
    series.commit("Spaces", {"vllm/limits.py": LIMITS + "x = 1  \r\n", "docs/a.md": "# Guide\n"})
    series.ok("export")
    clean, head = series.patches(), series.git("rev-parse", "HEAD")

    write(tmp_path, {"hooks/post-checkout": "#!/bin/sh\ntouch hook-ran; exit 1\n"})
    (tmp_path / "hooks/post-checkout").chmod(0o755)
    config = HOSTILE_CONFIG.format(hooks=tmp_path / "hooks")
    write(tmp_path, {"home/.gitconfig": config, "home/.config/git/attributes": "*.py -diff\n"})
    env = {
        "HOME": str(tmp_path / "home"),
        "GIT_CONFIG_GLOBAL": str(tmp_path / "home/.gitconfig"),
        "GIT_DIR": str(tmp_path / "nowhere"),
        "GIT_DIFF_OPTS": "-u9",
        "GIT_COMMITTER_DATE": "2001-01-01T00:00:00Z",
        "LC_ALL": "de_DE.ISO-8859-1",
    }
    series.fresh(env=env)
    assert series.git("rev-parse", "HEAD") == head

    for path in series.pin.glob("*.patch"):
        path.unlink()
    with (series.checkout / ".git/config").open("a") as local:
        local.write(config)
    series.ok("apply", env=env)
    series.git("-c", "core.hooksPath=", "reset", "-q", "--hard", head)
    series.ok("export", env=env)
    assert series.patches() == clean
    assert not (series.checkout / "hook-ran").exists()


def test_a_patch_past_the_size_limit_is_refused_before_anything_is_written(series, monkeypatch):
    before = series.patches()
    series.commit("Add weights", {"weights.bin": random.Random(0).randbytes(2**20)})
    monkeypatch.setattr(exportable, "MAX_PATCH_BYTES", 2**20)
    with pytest.raises(SeriesError, match=r"Add weights.* makes a patch file of 1 MiB"):
        export.export(vllm_series.Project.open(series.root, "1.0"))
    assert series.patches() == before
