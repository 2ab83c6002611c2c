import shutil
import tarfile

import pytest

from world import GENERATED, RELEASE, World, git, write


def test_the_checkout_is_the_release_and_one_commit_a_patch(series):
    series.fresh()
    assert series.git("branch", "--show-current") == "patched"
    assert series.git("log", "--format=%s", "base..").split("\n") == [
        "[Doc] Describe it",
        "[Frontend] Lower the limit",
    ]
    in_base = set(series.git("ls-tree", "-r", "--name-only", "base").split())
    assert in_base == {*RELEASE, *GENERATED} - {"vllm.egg-info/PKG-INFO"}
    assert series.git("status", "--porcelain") == ""


def test_the_same_patches_give_the_same_ids_anywhere(series, tmp_path):
    other = World(tmp_path / "elsewhere")
    write(other.pin, series.patches())
    other.ok("apply", env={"TZ": "Asia/Tokyo", "XDG_CACHE_HOME": str(tmp_path / "cold")})
    assert other.git("rev-parse", "HEAD") == series.git("rev-parse", "HEAD")


def test_plain_git_am_accepts_the_files(series):
    history = series.history()
    series.git("switch", "-q", "--detach", "base")
    series.git("am", "-k", series.patch(1), series.patch(2))
    assert series.history() == history


def test_a_wrong_hash_names_the_file_and_leaves_no_checkout(tmp_path):
    world = World(tmp_path / "p")
    world.replace(world.toml, world.sha256, "0" * 64)
    assert "vllm-1.0.tar.gz has the wrong sha256" in world.refused("apply")
    assert not world.checkout.exists()


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (b"     third = 3\n", b"     third = 33\n", "does not apply"),
        (b"@@ -2,7 +2,7 @@", b"@@ -3,7 +3,7 @@", "fits only at another place"),
        (
            b"+    assert chat_limit() == 8\n",
            b"+    assert chat_limit() == 8\n+lost\n",
            "line count",
        ),
        (b"@@ -0,0 +1,5 @@", b"@@ -0,0 +1,6 @@", "line count"),
        (b"It was too high.\n", b"It was too high.\n---\nMuch too high.\n", "`---` line"),
        (b"It was too high.\n", b"Upstream-Status: Sent\n", "is not Pending"),
        (b"Date: ", b"Day: ", "From, Date and Subject"),
    ],
    ids=["context", "offset", "extra-line", "missing-line", "dashes", "status", "no-date"],
)
def test_a_patch_that_is_not_exact_is_refused_by_name(series, old, new, reason):
    series.replace(series.patch(1), old, new)
    head = series.git("rev-parse", "HEAD")
    output = series.refused("apply")
    assert series.patch(1).name in output and reason in output
    assert series.git("rev-parse", "HEAD") == head

    shutil.rmtree(series.work)
    series.refused("apply")
    assert list(series.work.iterdir()) == []


@pytest.mark.parametrize(
    "save",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: data.rstrip(b"\n"),
        lambda data: data + b"-- \n2.39.5\n\n",
    ],
    ids=["bom", "crlf", "both", "no-final-newline", "signature"],
)
def test_a_patch_as_an_editor_saved_it_gives_the_same_commits(series, save):
    head = series.git("rev-parse", "HEAD")
    series.patch(1).write_bytes(save(series.patch(1).read_bytes()))
    saved = series.patches()
    series.fresh()
    assert series.git("rev-parse", "HEAD") == head
    series.ok("export")
    assert series.patches() == saved


def test_crlf_is_not_undone_where_that_would_change_the_content(world):
    world.commit("Add a batch file", {"run.bat": b"echo\r\n"})
    world.ok("export")
    data = world.patch(1).read_bytes()
    world.patch(1).write_bytes(data.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
    assert "saved with CRLF" in world.refused("apply")


@pytest.mark.parametrize(
    ("name", "reason"),
    [("0003-x.patch", "gap"), ("0001-x.patch", "same number"), ("x.patch", "not named")],
)
def test_bad_numbering_is_refused(series, name, reason):
    series.patch(2).rename(series.pin / name)
    output = series.refused("apply")
    assert name in output and reason in output


def link(name, target, kind=tarfile.SYMTYPE):
    member = tarfile.TarInfo(name)
    member.type, member.linkname = kind, target
    return member


@pytest.mark.parametrize(
    "member",
    [
        tarfile.TarInfo("vllm-x/../outside"),
        tarfile.TarInfo("/outside"),
        tarfile.TarInfo("vllm-x/.git/config"),
        link("vllm-x/vllm/up", "../.."),
        link("vllm-x/absolute", "/outside"),
        link("vllm-x/hard", "../outside", tarfile.LNKTYPE),
    ],
    ids=lambda member: member.name,
)
def test_an_archive_member_that_escapes_is_refused(tmp_path, member):
    world = World(tmp_path / "p", extra_members=[member])
    assert f"{member.name} escapes" in world.refused("apply")
    assert not world.checkout.exists()


def test_a_link_within_the_archive_is_kept(tmp_path):
    world = World(tmp_path / "p", extra_members=[link("vllm-x/vllm/guide", "../docs/guide.md")])
    world.ok("apply")
    assert (world.checkout / "vllm/guide").read_text() == "# Guide\n"


def test_a_checkout_without_work_follows_the_patch_files_and_keeps_what_git_ignores(series):
    write(series.checkout, {"notes.log": "mine", "docs/guide.md": "stashed"})
    series.git("stash")
    series.patch(2).unlink()
    series.ok("status")
    assert series.git("log", "--format=%s", "base..") == "[Frontend] Lower the limit"
    assert (series.checkout / "notes.log").read_text() == "mine"
    assert series.git("show", "stash:docs/guide.md") == "stashed"


def edit(world):
    write(world.checkout, {"vllm/limits.py": "mine"})
    return "vllm/limits.py", "edits to vllm/limits.py"


def hidden_edit(world):
    world.git("update-index", "--assume-unchanged", "vllm/limits.py")
    return edit(world)


def untracked(world):
    write(world.checkout, {"new/notes.txt": "mine"})
    return "new/notes.txt", "untracked files: new/notes.txt"


def unexported(world):
    world.commit("Mine", {"mine.py": "mine"})
    return "mine.py", 'unexported commits: "Mine"'


def rebasing(world):
    world.git("-c", "sequence.editor=sed -i s/pick/edit/", "rebase", "-i", "base")
    return edit(world)[0], "a rebase under way"


@pytest.mark.parametrize("work", [edit, hidden_edit, untracked, unexported, rebasing])
def test_work_is_never_overwritten_without_force_and_a_backup(series, work):
    name, description = work(series)
    series.patch(2).unlink()

    output = series.refused("apply")
    assert description in output and "--force" in output
    assert description in series.ok("status")
    assert description in series.ok("clean")
    assert (series.checkout / name).read_text() == "mine"

    series.ok("apply", "--force", "1")
    backup = series.git("for-each-ref", "--format=%(refname)", "refs/backup")
    assert series.git("show", f"{backup}:{name}") == "mine"
    assert "matches the patch files" in series.ok("status")
    assert "limit = 8" in (series.checkout / "vllm/limits.py").read_text()


def test_force_0_is_not_force(series):
    edit(series)
    series.refused("apply", "--force", "0")


def test_the_backup_keeps_what_was_only_staged(series):
    write(series.checkout, {"docs/guide.md": "staged"})
    series.git("add", "docs")
    write(series.checkout, {"docs/guide.md": "later"})
    series.ok("apply", "--force")
    backup = series.git("for-each-ref", "--format=%(refname)", "refs/backup")
    assert series.git("show", f"{backup}^2:docs/guide.md") == "staged"


def test_a_patch_does_not_overwrite_an_ignored_file(series):
    write(series.checkout, {"run.log": "theirs"})
    series.git("add", "-f", "run.log")
    series.commit("Add a log", {})
    series.ok("export")
    third = series.patch(3)
    data = third.read_bytes()
    third.unlink()
    series.ok("apply")
    write(series.checkout, {"run.log": "mine"})
    third.write_bytes(data)
    assert "run.log" in series.refused("apply")
    assert (series.checkout / "run.log").read_text() == "mine"


def test_a_folder_of_someone_elses_is_left_alone_and_so_is_the_enclosing_repository(tmp_path):
    world = World(tmp_path / "p")
    git(world.root, "init", "-q")
    write(world.checkout, {"precious": "mine"})
    assert "not a checkout made by vllm-series" in world.refused("apply", "--force")
    world.ok("clean")
    assert (world.checkout / "precious").exists()


def test_a_checkout_whose_git_folder_lost_its_head_does_not_reach_the_enclosing_one(series):
    git(series.root, "init", "-q")
    git(series.root, "commit", "-q", "--allow-empty", "-m", "Outer")
    (series.checkout / ".git/HEAD").unlink()
    series.refused("apply", "--force")
    assert git(series.root, "for-each-ref", "refs/backup") == ""
    assert series.toml.exists()
