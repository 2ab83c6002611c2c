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
