"""Work that is saved at a bad moment, and patch files that have been damaged."""

import os
import shutil

import pytest

from world import LIMITS, write

# A git that runs a command of the user's just before one of the harness's.
MEDDLER = """#!/bin/sh
if [ "$1" = "{before}" ] && [ ! -e "$0.done" ]; then
    : >"$0.done"
    (cd "{folder}" && env -i PATH="{path}" GIT_CONFIG_GLOBAL="{config}" sh -c '{action}')
fi
exec {git} "$@"
"""


@pytest.fixture
def meanwhile(series, tmp_path):
    def environment(before, action):
        names = {"git": shutil.which("git"), "path": os.environ["PATH"], "folder": series.checkout}
        config = os.environ["GIT_CONFIG_GLOBAL"]
        write(
            tmp_path,
            {"bin/git": MEDDLER.format(before=before, action=action, config=config, **names)},
        )
        (tmp_path / "bin/git").chmod(0o755)
        return {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}

    return environment


@pytest.mark.parametrize("before", ["mailinfo", "checkout"])
@pytest.mark.parametrize("name", ["docs/guide.md", "DCO"])
def test_a_file_saved_during_a_refresh_is_kept(series, meanwhile, before, name):
    series.patch(2).unlink()
    series.run("apply", env=meanwhile(before, f"echo mine >{name}"))
    assert (series.checkout / name).read_text() == "mine\n"
    assert f"edits to {name}" in series.ok("status")


def test_a_file_saved_just_after_the_backup_gets_another(series, meanwhile):
    write(series.checkout, {"DCO": "first"})
    series.ok("apply", "--force", env=meanwhile("update-index", "echo second >DCO"))
    refs = series.git("for-each-ref", "--format=%(refname)", "refs/backup").split()
    assert {series.git("show", f"{ref}:DCO") for ref in refs} == {"first", "second"}


@pytest.mark.parametrize("command", ["export", "import"])
def test_a_commit_made_during_a_command_stays_on_the_branch(series, meanwhile, tmp_path, command):
    series.commit("Third", {"third": "x\n"})
    write(tmp_path, {"x.patch": "--- /dev/null\n+++ b/vllm/new.py\n@@ -0,0 +1 @@\n+x\n"})
    options = ["--files", tmp_path / "x.patch"] * (command == "import")
    series.run(command, *options, env=meanwhile("format-patch", "echo >DCO; git commit -qam Mine"))
    assert series.git("log", "-1", "--format=%s") == "Mine"
    series.ok("export")
    assert len(series.patches()) == 4


def test_an_ignored_folder_where_a_patch_adds_a_file_is_left_alone(series):
    series.commit("Add a file", {"notes": "theirs\n"})
    series.ok("export")
    hidden = series.patch(3).rename(series.root / series.patch(3).name)
    series.ok("apply")
    write(series.checkout, {"notes/mine.log": "mine"})
    hidden.rename(series.pin / hidden.name)
    for command in ("status", "apply"):
        assert "notes/mine.log" in series.refused(command)
    assert (series.checkout / "notes/mine.log").read_text() == "mine"


def test_clean_keeps_a_commit_that_only_the_reflog_holds(series):
    series.commit("An idea", {"idea": "x\n"})
    series.git("reset", "-q", "--hard", "HEAD~")
    assert '"An idea"' in series.ok("clean") and series.checkout.exists()


@pytest.mark.parametrize("number", [1, 2])
def test_a_patch_file_edited_during_an_export_is_kept(series, meanwhile, number):
    series.commit("[Doc] Another name", {}, "--amend")
    action = f'sed -i "s/^Subject: /&Mine /" "{series.patch(number)}"'
    assert "changed during an export" in series.ok("export", env=meanwhile("mailinfo", action))
    assert any(b"Subject: Mine" in path.read_bytes() for path in series.pin.glob("0*"))
    series.ok("status")


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda data: data[: data.rindex(b"diff --git")], "cut short"),
        (lambda data: data[: data.rindex(b"@@ -")], "cut short"),
        (lambda data: data[:-3], "index"),
        (lambda data: data.decode().encode("latin-1"), "re-encoded"),
        (lambda data: data.replace(b"blank \n", b"blank\n"), "stripped of blanks"),
    ],
    ids=["file", "hunk", "line", "latin-1", "blanks"],
)
def test_a_damaged_patch_file_is_refused(world, damage, reason):
    world.commit("Long", {"z.txt": "line\n" * 20})
    world.commit("Both", {"a.txt": "café\nblank \n", "z.txt": "top\n" + "line\n" * 20 + "bottom\n"})
    world.ok("export")
    world.patch(2).write_bytes(damage(world.patch(2).read_bytes()))
    output = world.refused("apply")
    assert world.patch(2).name in output and reason in output


def test_a_blank_lost_from_an_empty_context_line_changes_nothing(world):
    world.commit("Blank", {"x": "a\n\nb\n\n"})
    world.commit("Change", {"x": "a\n\nc\n\n"})
    world.ok("export")
    head = world.git("rev-parse", "HEAD")
    world.replace(world.patch(2), "\n \n", "\n\n")
    world.fresh()
    assert world.git("rev-parse", "HEAD") == head


def test_conflict_markers_are_not_exported_unless_they_are_meant(series):
    series.commit("Resolve", {"vllm/limits.py": f"<<<<<<< HEAD\n{LIMITS}=======\n>>>>>>> theirs\n"})
    assert "conflict markers" in series.refused("export")
    series.ok("export", "--force")
    series.ok("export")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[environments.x]\nexclude_newer = "5 May"', "'5 May' is not a day, such as"),
        ('[environments."my env"]', "'my env' is not a name of letters"),
        ("[environments.x]\npakages = []", "`pakages` - at `environments.x`"),
    ],
)
def test_a_mistake_in_the_settings_is_named(world, text, said):
    good = world.toml.read_text() + "[environments.dated]\nexclude_newer = 2025-01-15\n"
    world.toml.write_text(good)
    world.ok("status")
    world.toml.write_text(good + text)
    assert said in world.refused("status")
