"""A run tests what it hashed, whatever is edited meanwhile."""

import os
import random
import threading

import pytest

from installed_world import Installation
from serving_world import SERVING_RELEASE
from vllm_series.engine import saved, scheduler
from world import LIMIT_TEST, write

# The patched server takes its scale from the file that an argument names, or from a plugin.
READS_A_FILE = """SCALE = 1.0
if "--scale" in sys.argv:
    SCALE = float(Path(sys.argv[sys.argv.index("--scale") + 1]).read_text())
"""
READS_SETTINGS = """SCALE = 1.0
if "--config" in sys.argv:
    _, *words = Path(sys.argv[sys.argv.index("--config") + 1]).read_text().split()
    SCALE = float(Path(" ".join(words)).read_text())
"""
# Each input: its file within the project, a text with which `check` passes, and one that fails it.
INPUTS = {
    "tree": ("work/1.0/vllm/tests/test_old.py", "== 1", "== 2"),
    "pin": ("patches/1.0/upstream.toml", '"tests/test_old.py"', '"tests/test_gone.py"'),
    "live test": ("tests/live/test_limit.py", "== 16", "== 15"),
    "argument's file": ("scale.txt", "1.0", "1.5"),
}
# A run has 5 steps and saves 4 results, and each has a moment before it and a moment after.
MOMENTS = 18


class Meddler:
    """Calls `action` at the chosen moments of a run: around each step, and around each test run."""

    def __init__(self, monkeypatch, moments, action):
        self.moments, self.action, self.count, self.lock = moments, action, 0, threading.Lock()
        perform, get = scheduler._perform, saved.Store.get

        def meddling_get(store, kind, key, value_type, run, **options):
            return get(store, kind, key, value_type, self.around(run), **options)

        monkeypatch.setattr(scheduler, "_perform", self.around(perform))
        monkeypatch.setattr(saved.Store, "get", meddling_get)

    def tick(self):
        with self.lock:
            if self.count in self.moments:
                self.action()
            self.count += 1

    def around(self, function):
        def wrapped(*args):
            self.tick()
            result = function(*args)
            self.tick()
            return result

        return wrapped


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", len(INPUTS)))))
def test_any_input_changed_at_any_moment_gives_the_verdict_of_a_fresh_run(
    serving, monkeypatch, seed
):
    dice = random.Random(seed)
    name, good, bad = list(INPUTS.values())[seed % len(INPUTS)]
    serving.plant("SCALE = 1.0\n", READS_A_FILE, "Read the scale")
    write(serving.root, {"scale.txt": "1.0"})
    path, options = serving.root / name, {"args": ["--scale", serving.root / "scale.txt"]}

    def toggle():
        serving.replace(path, *((good, bad) if good in path.read_text() else (bad, good)))

    def require_fresh_verdict():
        # A failure is never saved, so only a pass can be stale.
        assert not serving.check(**options).passed
        assert not serving.check(fresh=True, **options).passed

    if starts_bad := dice.random() < 0.5:
        toggle()
    with monkeypatch.context() as patch:
        first = dice.randrange(2, MOMENTS // 2)
        meddler = Meddler(patch, {first, dice.randrange(first, MOMENTS + 4)}, toggle)
        during = serving.check(**options)
    assert meddler.count >= first and during.passed != starts_bad
    if good in path.read_text():
        toggle()
    require_fresh_verdict()


def test_a_file_that_a_settings_file_names_is_an_input_too(serving, tmp_path, monkeypatch):
    serving.plant("SCALE = 1.0\n", READS_SETTINGS)
    write(tmp_path, {"serve.yaml": "chat-template: own.jinja\n", "own.jinja": "1.0"})
    monkeypatch.chdir(tmp_path)
    assert serving.gate(args="--config serve.yaml").status == "passed"
    assert str(tmp_path / "own.jinja") in serving.report()["inputs"]
    write(tmp_path, {"own.jinja": "1.5"})
    assert serving.gate(args="--config serve.yaml").status == "failed"


def test_what_cannot_be_hashed_is_not_saved_and_the_report_says_so(serving):
    serving.gate(args=["--tokenizer", "plain"])
    assert serving.gate(args=["--tokenizer", "plain"]).reused
    serving.gate(args=["--tokenizer", "some/hub-id"])
    output = serving.ok("eval", "--limit=150", "--args=--tokenizer some/hub-id")
    assert "reused from" not in output and "since some/hub-id cannot be hashed" in output


def test_a_plugin_that_is_rebuilt_under_the_same_version_is_proven_again(serving, tmp_path):
    target = Installation(tmp_path / "venv", "1.0+cpu", SERVING_RELEASE)
    write(target.site, {"plugin.py": "WORKS = 1\n"})
    serving.change_limit()
    test = "import plugin\n" + LIMIT_TEST.replace("== 8", "== 8 and plugin.WORKS")
    serving.commit("Amended", {"tests/test_limit.py": test}, "--amend")
    command = ("prove", "--backend", "installed", "--python", target.python)
    serving.ok(*command)
    assert "reused from" in serving.ok(*command)
    write(target.site, {"plugin.py": "WORKS = 00\n"})
    assert "fails with it" in serving.refused(*command)


@pytest.mark.parametrize(
    ("name", "use"),
    [("vllm/limits.log", 'open("limits.log")'), ("vllm/log/own.py", "from .log import own")],
)
def test_a_file_that_the_series_needs_and_git_ignores_is_an_error(series, name, use):
    write(series.checkout, {".git/info/exclude": "/vllm/log/\n", name: "", "unrelated.log": ""})
    series.ok("export")
    series.commit("Use it", {"vllm/user.py": f"{use}\n"})
    assert f"git ignores: {name}" in series.ok("status")
    for command in ("check", "export", "overlay"):
        assert f"uses {name}, which git ignores" in series.refused(command)
    series.git("add", "--force", name)
    series.commit("Add it", {})
    series.ok("export")
