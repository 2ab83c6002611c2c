import pytest

from world import write


def test_it_removes_what_can_be_made_again(series):
    series.ok("run", "--base", "--", "python", "-c", "import vllm")
    write(series.checkout, {"vllm/__pycache__/x.pyc": ""})
    write(series.work, {"report/report.json": "{}", "pr/x/PR.md": "edited"})
    series.ok("clean")
    assert [path.name for path in series.work.iterdir()] == ["pr"]


def stash(world):
    write(world.checkout, {"docs/guide.md": "mine"})
    world.git("stash")


@pytest.mark.parametrize(
    "work",
    [stash, lambda w: w.git("branch", "idea"), lambda w: write(w.checkout, {"notes.log": "mine"})],
    ids=["stash", "branch", "ignored-file"],
)
def test_work_stays_and_force_only_moves_it(series, work):
    work(series)
    contents = {path.relative_to(series.checkout) for path in series.checkout.rglob("*")}
    assert "Kept" in series.ok("clean")
    assert series.checkout.exists()

    series.ok("clean", "--force")
    (saved,) = series.work.glob("backups/*")
    assert not series.checkout.exists()
    assert {path.relative_to(saved) for path in saved.rglob("*")} == contents


def test_the_cache_loses_only_what_no_pin_here_uses(world, tmp_path):
    env = {"XDG_CACHE_HOME": str(tmp_path / "own")}
    world.fresh(env=env)
    world.ok("build", env=env)
    cache = tmp_path / "own/vllm-series"
    used = [*cache.glob("bases/*/"), *cache.glob("environments/*/")]
    (other := cache / "environments/of-another-pin").mkdir()
    world.ok("clean", env=env)
    assert other.exists()
    assert "Removed 1 folder" in world.ok("clean", "--cache", env=env)
    assert not other.exists() and len(used) == 2 and all(folder.exists() for folder in used)
