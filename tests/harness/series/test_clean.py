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
