"""A result is reused only when every input is the same."""

import pytest
from msgspec.structs import replace

from vllm_series.build import backends
from vllm_series.checks.unit.step import UnitStep
from vllm_series.engine import cache_key
from vllm_series.engine.inputs import Inputs
from vllm_series.engine.report import text
from world import write

UNIT, LIVE, GATE = "unit tests", "live tests", "accuracy"
# The two caches of the unpatched release's results.
OLD_LIVE, OLD_GATE = "unpatched live", "unpatched outputs"
PATCHED = {UNIT, LIVE, GATE}
EVERYTHING = {*PATCHED, OLD_LIVE, OLD_GATE}


def ran(world, **options):
    """Run `check`, which must pass, and return what it did not reuse."""
    report = world.check(compare=True, **options)
    assert report.passed
    steps = {step.name: step for step in report.steps}
    found = {name for name in PATCHED if not steps[name].reused}
    found |= set() if steps[LIVE].unpatched_reused else {OLD_LIVE}
    started = any((world.work / "report/logs/accuracy").glob("unpatched*"))
    return found | ({OLD_GATE} if GATE in found and started else set())


def append(path):
    path.write_text(path.read_text() + "\n# More.\n")


def test_with_nothing_changed_all_is_reused_and_marked_unless_fresh(serving):
    assert ran(serving) == EVERYTHING
    first = serving.report()["started"]
    assert ran(serving) == set()
    assert (
        serving.steps()[UNIT]["reused"] >= first
        and (serving.work / "report/logs/unit-tests").exists()
    )
    assert "reused from 20" in (serving.work / "report/report.html").read_text()
    assert "reused from 20" in text.summary(serving.check().steps[-1])
    assert ran(serving, fresh=True) == EVERYTHING


def test_a_change_to_the_tree_tests_model_or_options_runs_what_depends_on_it(serving):
    ran(serving)
    append(serving.checkout / "vllm/limits.py")
    assert ran(serving) == PATCHED
    write(serving.checkout, {"ignored.log": "x"})
    assert ran(serving) == set()  # It is not in the snapshot, so no test can have read it.
    append(serving.root / "tests/live/test_limit.py")
    assert ran(serving) == {LIVE, OLD_LIVE}
    write(serving.model, {"config.json": '{"other": 1}'})
    assert ran(serving) == EVERYTHING - {UNIT}
    assert ran(serving, args=["--more"]) == {GATE, OLD_GATE}
    assert ran(serving, limit=151) == {GATE, OLD_GATE}
    thresholds = serving.root / "ci/thresholds.toml"
    serving.replace(thresholds, '"recall"', '"lambada"')
    assert ran(serving) == {GATE}


def test_a_change_to_the_setting_runs_everything_again(serving, monkeypatch):
    ran(serving)
    monkeypatch.setenv("VLLM_ANYTHING", "1")
    assert ran(serving) == EVERYTHING


@pytest.mark.parametrize(
    "what",
    ["pin", "lock", "package", "editable", "kernels", "device", "variable", "its file", "harness"],
)
def test_each_part_of_the_setting_is_in_its_key(serving, monkeypatch, tmp_path, what):
    def key():
        runtime = replace(backends.build_checkout(serving.project, None), **changes)
        return cache_key.key(Inputs(serving.work / "inputs"), serving.project.pin, runtime)

    site = "env/lib/python3/site-packages"
    plugin = {f"{site}/plugin.py": "A = 1", f"{site}/mine.pth": f"{tmp_path / 'mine'}\n"}
    write(tmp_path, {**plugin, "mine/own.py": "A = 1", "logging.json": "1", "harness/a.py": "1"})
    monkeypatch.setenv("VLLM_LOGGING_CONFIG_PATH", str(tmp_path / "logging.json"))
    monkeypatch.setattr(cache_key, "_PACKAGE", tmp_path / "harness")
    changes = {} if what == "lock" else {"env": str(tmp_path / "env")}
    before = key()
    monkeypatch.setenv("OLDPWD", "/elsewhere")
    write(tmp_path, {**plugin, "mine/notes.log": "x"})
    assert key() == before
    match what:
        case "pin":
            serving.replace(serving.toml, "[unit]\n", '[unit]\nfolder = "tests"\n')
        case "lock":
            append(serving.pin / "cpu.lock")
        case "package":
            write(tmp_path, {f"{site}/plugin.py": "A = 2"})
        case "editable":
            write(tmp_path, {"mine/own.py": "A = 2"})
        case "kernels":
            changes["kernels"] = "other"
        case "device":
            monkeypatch.setattr(cache_key.platform, "libc_ver", lambda: ("other", "1"))
        case "variable":
            monkeypatch.setenv("OMP_NUM_THREADS", "77")
        case "its file":
            write(tmp_path, {"logging.json": "2"})
        case "harness":
            write(tmp_path, {"harness/a.py": "2"})
    assert key() != before


def test_a_failure_is_never_reused_and_cancels_the_pass_before_it(serving, tmp_path):
    test = f"import os\n\n\ndef test_x():\n    assert not os.path.exists({str(tmp_path / 'x')!r})\n"
    serving.commit("Flaky", {"tests/test_x.py": test})
    assert serving.check().passed
    write(tmp_path, {"x": ""})
    assert not serving.check(fresh=True).passed
    report = serving.check()
    assert not report.passed and not report.first(UnitStep).reused
