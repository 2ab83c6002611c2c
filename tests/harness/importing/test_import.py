import pytest

from world import LIMITS, commit, git, upstream_clone, write

AUTHOR = ("--author", "A Contributor <a@example.org>", "--date", "2021-03-04T05:06:07-08:00")


@pytest.fixture
def fork(tmp_path):
    clone = upstream_clone(tmp_path / "fork")
    git(clone, "tag", "start")
    return clone


def run(world, fork, *more):
    return world.run("import", "--from", fork, "--range", "start..main", *more)


def test_authors_dates_and_sign_offs_are_kept_and_local_paths_dropped(series, fork):
    commit(fork, "Our CI", {"fork-only/ci.yml": "x\n"})
    message = "[Core] Add it\n\n# Why\nSee start.\n\nSigned-off-by: A Contributor <a@example.org>"
    commit(
        fork, message, {"vllm/new.py": "x\n", "fork-only/ci.yml": "y\n", "NOTES": "z\n"}, *AUTHOR
    )
    write(fork, {"vllm/new.py": "uncommitted"})
    refs = git(fork, "for-each-ref")

    status, output = run(series, fork, "--drop", "NOTES")
    assert status == 0 and "Left out commit" in output and "Added 1 commit" in output
    series.ok("export")
    series.fresh()
    layout = ("log", "-1", "--format=%an %ae %aI%n%B")
    assert series.git(*layout) == git(fork, *layout)
    assert series.git("show", "--name-only", "--format=") == "vllm/new.py"
    assert "Pending" in series.ok("status")
    assert git(fork, "for-each-ref") == refs
    assert (fork / "vllm/new.py").read_text() == "uncommitted"


def test_a_conflict_imports_nothing_and_says_how_to_resolve_it(series, fork):
    commit(fork, "Fine", {"vllm/new.py": "x\n"})
    commit(fork, "Clash", {"vllm/limits.py": LIMITS.replace("16", "32")})
    head = series.git("rev-parse", "HEAD")
    status, output = run(series, fork)
    assert status == 1 and '"Clash" conflicts in vllm/limits.py' in output
    assert series.git("rev-parse", "HEAD") == head

    series.git("cherry-pick", output.split("git cherry-pick ")[1].split("`")[0], check=False)
    assert series.git("status", "--porcelain") == "UU vllm/limits.py"


def test_uncommitted_work_is_not_imported_over(series, fork):
    commit(fork, "Fine", {"vllm/new.py": "x\n"})
    write(series.checkout, {"docs/guide.md": "mine"})
    assert run(series, fork)[0] == 1
    assert (series.checkout / "docs/guide.md").read_text() == "mine"


@pytest.mark.parametrize(
    ("revisions", "status", "reason"),
    [
        ("main", 2, "a..b"),
        ("start...main", 2, "a..b"),
        ("start..nope", 2, "no commit 'nope'"),
        ("--all..main", 2, "no commit '--all'"),
        ("main..start", 1, "holds no commit"),
    ],
)
def test_a_bad_range(world, fork, revisions, status, reason):
    assert reason in world.refused("import", "--from", fork, f"--range={revisions}", status=status)


def test_a_drop_that_matches_nothing_is_refused(world, fork):
    commit(fork, "Ours", {"vllm/new.py": "x\n", "deploy/key": "secret\n"})
    status, output = run(world, fork, "--drop", "deplyo")
    assert status == 1 and "matches nothing" in output
    assert run(world, fork, "--drop", "./deploy/")[0] == 0
    assert not (world.checkout / "deploy").exists()


@pytest.mark.parametrize(
    "message", [b"Title\r\n\r\nBody.\r\n", b"Title\n\nBody.", b"Title\n\nBody.\n---"]
)
def test_a_message_as_github_writes_it(world, fork, message):
    commit(fork, "Fine", {"vllm/new.py": "x\n"})
    git(fork, "reset", git(fork, "commit-tree", "HEAD^{tree}", "-p", "HEAD~", stdin=message))
    assert run(world, fork)[0] == 0
    world.ok("export")
    assert world.git("log", "-1", "--format=%B").startswith("Title\n\nBody.")


@pytest.mark.parametrize("clash", [False, True])
def test_a_range_with_a_merge_gives_the_forks_tree(world, fork, clash):
    git(fork, "switch", "-qc", "side")
    commit(fork, "Side", {"vllm/limits.py": LIMITS.replace("16", "8")}, *AUTHOR)
    git(fork, "switch", "-q", "main")
    commit(fork, "Main", {"vllm/limits.py": LIMITS.replace("16", "4")} if clash else {"x": "x\n"})
    git(fork, "merge", "--no-commit", "side", check=False)
    commit(fork, "Merge side", {"vllm/limits.py": LIMITS.replace("16", "6")} if clash else {})

    assert run(world, fork)[0] == 0
    world.ok("export")
    assert world.git("rev-parse", "HEAD:vllm") != world.git("rev-parse", "base:vllm")
    for name in git(fork, "ls-files").split():
        assert (world.checkout / name).read_bytes() == (fork / name).read_bytes()
    assert "A Contributor" in world.history() and "Side" in world.history()
