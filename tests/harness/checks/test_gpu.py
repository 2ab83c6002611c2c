"""`test-gpu` and the choice of backend, with a stand-in nvidia-smi."""

import shutil
import sysconfig

import pytest

from serving_world import SERVING_RELEASE, ServingWorld
from vllm_series import Options
from vllm_series.build import backends, gpu
from vllm_series.build.runtime import Runtime
from vllm_series.checks import fetch
from vllm_series.checks import gpu_pipeline as gpu_run
from vllm_series.checks.gpu import preflight
from vllm_series.checks.live.step import LiveStep
from vllm_series.pins.pin import Pin
from vllm_series.system import files
from vllm_series.system.errors import UsageError
from world import ROOT, write

OLD, NEW = (Pin.load(ROOT / "patches" / name) for name in ("0.6.6.post1", "0.36.0"))
H100 = ("H100", "595.1", "9.0", 79, 80)
T4 = ("T4", "595.1", "7.5", 15, 15)
ENGINE_TEST = """
def test_the_engine():
    from vllm_series import live

    target = live.target()
    env = target.runtime.test_environ()
    assert env.get("USE_NEXT") == ("1" if "next" in target.live.traits else None)
"""


@pytest.fixture(autouse=True)
def large_machine(monkeypatch, tmp_path):
    monkeypatch.setattr(preflight, "_MEMORY_GIB", 0)
    monkeypatch.setattr(files, "require_disk", lambda *_: None)


@pytest.mark.parametrize(
    ("pin", "card", "reason"),
    [
        (OLD, ("B200", "595.1", "10.0", 170, 170), "kernels stop at 9.0"),
        (OLD, ("RTX 5090", "595.1", "12.0", 31, 32), "kernels stop at 9.0"),
        (OLD, T4, "8.0 is needed"),
        (OLD, ("H100", "595.1", "9.0", 10, 80), "H100 has 10.0 GiB free"),
        (NEW, ("RTX 5090", "580.65", "12.0", 31, 32), "595 is needed for RTX 5090"),
        (NEW, ("H100", "570.1", "9.0", 79, 80), "580 is needed"),
        (NEW, ("Old", "470.1", "[N/A]", 79, 80), "does not report"),
    ],
)
def test_a_card_that_the_pin_cannot_use_is_refused(cards, pin, card, reason):
    cards(H100)
    assert preflight.examine(pin, "cuda", {}) == {}
    cards(card)
    with pytest.raises(UsageError, match=reason):
        preflight.examine(pin, "cuda", {})


@pytest.mark.parametrize(
    ("pin", "card", "not_run"),
    [
        (OLD, ("A4000", "595.1", "8.6", 16, 16), ["chat", "completion", "run_batch"]),
        (
            OLD,
            (*H100[:3], 20, 80),
            ["chat", "completion", "run_batch", "utils"],
        ),
        (NEW, T4, ["serving_tokens"]),
        (NEW, (*H100[:3], 73, 80), []),
    ],
)
def test_upstreams_tests_that_cannot_fit_are_ruled_out(cards, pin, card, not_run):
    cards(card)
    found = preflight.examine(pin, "cuda", {})
    assert sorted(test.split("/test_")[1].partition(".")[0] for test in found) == not_run
    assert all(card[0] in reason for reason in found.values())


@pytest.mark.parametrize(
    ("setting", "name"),
    [
        *(("1", "H100"), ("1,0", "H100"), ("GPU-aaaa1", "H100"), ("0", "T4")),
        ("MIG-1", "T4, slice 1g.10gb"),
        *(("", None), ("-1", None), ("2,1", None), ("GPU-aaaa", None)),
    ],
)
def test_the_card_that_will_be_used_is_the_one_that_is_judged(cards, monkeypatch, setting, name):
    cards(T4, H100)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    assert next((card.name for card in gpu.visible()), None) == name
    assert backends.default_backend(OLD) == ("cuda" if name == "H100" else "cpu")
    if name == "H100":
        assert gpu.variables(gpu.visible())["CUDA_VISIBLE_DEVICES"].startswith("1")


def test_check_says_why_it_uses_the_cpu(cards, capsys):
    cards(T4)
    assert backends.default_backend(OLD) == "cpu"
    assert "using the CPU, because the compute capability of T4" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("free", "counts_others", "share"),
    [(80, False, "0.6"), (20, False, "0.22"), (20, True, "0.97")],
)
def test_servers_size_themselves_to_what_is_free(free, counts_others, share):
    runtime = Runtime("cuda", "", "", "", "", {}, [], ["--gpu-memory-utilization=0.6"])
    assert runtime.sized_for(free, 80, counts_others=counts_others).test_serve_args[1] == share


def test_what_triton_needs_is_checked(cards, monkeypatch, tmp_path):
    cards(H100)
    monkeypatch.setenv("CC", "absent-cc")
    with pytest.raises(UsageError, match="no absent-cc on PATH"):
        preflight.examine(OLD, "cuda", {})
    monkeypatch.setenv("CC", shutil.which("sh"))
    monkeypatch.setattr(preflight.sys, "version_info", (3, 11))
    monkeypatch.setattr(sysconfig, "get_path", lambda _: str(tmp_path))
    with pytest.raises(UsageError, match=r"Python\.h"):
        preflight.examine(OLD, "cuda", {})


def test_model_downloads_count_in_the_disk_check(cards, monkeypatch):
    cards(H100)

    def needed(downloads, cached=()):
        asked = []
        monkeypatch.setattr(files, "require_disk", lambda _, gib, __: asked.append(gib))
        monkeypatch.setattr(preflight.models, "is_cached", lambda name: name in cached)
        preflight.examine(OLD, "cuda", downloads)
        return sum(asked)

    name, size = next(iter(next(iter(OLD.config.unit.needs.values())).downloads.items()))
    assert needed({"the gate's": 4}) - needed({}) == pytest.approx(4)
    assert needed({}) - needed({}, cached=[name]) == pytest.approx(size) != 0


@pytest.fixture
def with_gpu(serving, cards):
    cards(H100)
    serving.commit("Add a GPU test", {"tests/test_card.py": "def test_card():\n    assert 1\n"})
    serving.replace(serving.toml, "[unit]\n", '[unit]\ngpu = ["tests/test_card.py"]\n')
    serving.configure('[live.engines.next]\nenv = { USE_NEXT = "1" }\ntraits = ["next"]\n')
    live = serving.root / "tests/live/test_limit.py"
    live.write_text(live.read_text() + ENGINE_TEST)
    serving.add_cuda()
    return serving


def run(world, backend=None):
    chosen = {"model": world.model, "task": "recall", "limit": 150, "compare": False}
    report = gpu_run.run(world.project, Options(backend=backend, **chosen))
    return report, {step.name: step for step in report.steps}


@pytest.mark.parametrize("exported", ["0", "1"])
def test_a_cuda_backend_of_any_name_runs_the_gpu_steps_with_each_engines_own_variables(
    with_gpu, monkeypatch, exported
):
    monkeypatch.setenv("USE_NEXT", exported)
    report, steps = run(with_gpu)
    assert report.passed and not report.rehearsal and report.backend == "gpu"
    assert steps["GPU unit tests"].summary == "1 passed, 0 failed"
    assert steps["live tests, next engine"].summary == "2 passed, 0 failed"
    assert "accuracy, next engine" in steps


def test_a_gpu_step_in_which_nothing_could_run_is_shown_as_not_run(with_gpu, monkeypatch):
    monkeypatch.setattr(preflight.models, "has_token", lambda: False)
    with_gpu.configure('[unit.needs."tests/test_card.py"]\ngated = ["some/model"]\n')
    report, steps = run(with_gpu)
    assert report.passed and steps["GPU unit tests"].status == "skipped"
    assert "gated model some/model" in steps["GPU unit tests"].cases[0].detail


def test_a_rehearsal_says_so_and_cannot_pass_with_an_engine_left_out(with_gpu):
    command = ("test-gpu", "--backend=cpu", "--compare=0", "--limit=150")
    assert "next engine skipped" in with_gpu.refused(*command)
    assert with_gpu.junit_failures() == {"next engine"}
    with_gpu.replace(with_gpu.toml, 'traits = ["next"]', 'traits = ["next"]\nrehearsal = "plugin"')
    write(with_gpu.pin, {"plugin/x.py": ""})
    assert "PASSED AS A REHEARSAL" in with_gpu.ok(*command) and with_gpu.report()["rehearsal"]
    for name in ("report.html", "junit.xml"):
        assert "rehearsal" in (with_gpu.work / "report" / name).read_text()


def test_a_rehearsal_computes_in_the_dtype_that_a_card_would(with_gpu):
    def servers():
        return [log.read_text() for log in with_gpu.work.glob("report/logs/accuracy/*/server.log")]

    with_gpu.ok("eval", "--backend=cpu", "--limit=150")
    assert servers() and not any("--dtype" in log for log in servers())
    run(with_gpu, "cpu")
    assert servers() and all("--dtype auto" in log for log in servers())


def test_a_cpu_backends_tests_see_no_card_and_a_module_can_be_hidden(with_gpu):
    test = (
        "import os\nimport pytest\n\n\ndef test_alone():\n"
        "    assert os.environ['CUDA_VISIBLE_DEVICES'] == '-1'\n"
        "    with pytest.raises(ImportError):\n        import colorsys\n"
    )
    with_gpu.commit("Mine", {"tests/test_alone.py": test})
    assert not with_gpu.check(backend="cpu").passed
    with_gpu.replace(with_gpu.toml, "local_version", 'test_without = ["colorsys"]\nlocal_version')
    assert with_gpu.check(backend="cpu").passed


def test_flashinfer_is_hidden_wherever_its_compiler_is():
    hiding = [b for b in NEW.config.backends.values() if "CUDA_HOME" in b.test_env]
    assert hiding and all(backend.test_without == ["flashinfer"] for backend in hiding)


@pytest.mark.parametrize(("count", "outcome"), [(1, "skipped"), (2, "passed")])
def test_a_live_case_that_needs_two_cards_is_not_run_on_one(with_gpu, cards, count, outcome):
    cards(*[H100] * count)
    shutil.rmtree(with_gpu.root / "tests/live")
    with_gpu.replace(with_gpu.toml, "test_limit.py", "test_two.py")
    test = "import pytest\n@pytest.mark.cards(2)\ndef test_two():\n    assert int('1')\n"
    write(with_gpu.root, {"tests/live/test_two.py": test})
    (case,) = with_gpu.check().first(LiveStep).cases
    assert case.outcome == outcome and ("needs 2 GPUs" in case.detail) == (count == 1)


def test_fetch_gets_what_the_gpu_tests_download(with_gpu, monkeypatch):
    fetched = []
    monkeypatch.setattr(fetch.models, "download", lambda name, _: fetched.append(name))
    store = (
        "import os, pathlib\n\n\ndef get_vllm_public_assets(name, folder):\n"
        "    path = pathlib.Path(os.environ['VLLM_ASSETS_CACHE'])\n"
        "    path.mkdir(exist_ok=True)\n    (path / name).write_text(folder)\n"
    )
    with_gpu.commit("Store", {"vllm/assets/base.py": store})
    needs = 'downloads = { "some/adapter" = 1 }\nassets = ["sound/a.ogg"]\n'
    with_gpu.configure(f'[unit.needs."tests/test_card.py"]\n{needs}')
    fetch.fill(with_gpu.project, "cpu")
    assert fetched == []
    folder = fetch.fill(with_gpu.project, "gpu")
    assert fetched == [with_gpu.project.defaults.gpu.model, "some/adapter"]
    assert (folder / "assets/a.ogg").read_text() == "sound"


def test_the_headers_of_the_pins_own_python_are_checked(cards, monkeypatch, tmp_path):
    cards(H100)
    monkeypatch.setattr(preflight.sys, "version_info", (3, 12))
    write(tmp_path, {"driver/python3.11": f"#!/bin/sh\necho {tmp_path}\n", "Python.h": ""})
    (tmp_path / "driver/python3.11").chmod(0o755)
    preflight.examine(OLD, "cuda", {})
    write(tmp_path, {"Python.h": None})
    with pytest.raises(UsageError, match=r"python3\.11-dev"):
        preflight.examine(OLD, "cuda", {})


def with_eager_servers(world):
    eager = 'test_serve_args = ["--enforce-eager", "--gpu-memory-utilization", "0.6"]\n'
    world.replace(world.toml, "min_driver", eager + "min_driver")
    world.replace(world.toml, "local_version", eager + "can_compile = true\nlocal_version")
    world.replace(world.toml, 'traits = ["next"]', 'traits = ["next"]\nrehearsal = "plugin"')
    write(world.pin, {"plugin/x.py": ""})


@pytest.mark.parametrize(("backend", "name"), [("gpu", "accuracy"), ("cpu", "accuracy, compiled")])
def test_a_patch_that_works_only_eagerly_fails(with_gpu, backend, name):
    with_eager_servers(with_gpu)
    report, steps = run(with_gpu, backend)
    assert report.passed and (steps["live tests"].mode, steps[name].mode) == ("eager", "compiled")
    with_gpu.plant(
        "    DEFAULTS = {}", '    DEFAULTS = {}\n    assert "--enforce-eager" in sys.argv'
    )
    report, steps = run(with_gpu, backend)
    assert steps["live tests"].status == "passed" and steps[name].status == "failed"


def test_a_gpu_run_gives_each_patch_the_verdict_of_a_cpu_run(with_gpu):
    with_gpu.change_limit()
    with_gpu.commit("Unused", {"vllm/unused.py": "def unused():\n    return 1\n"})
    on_gpu, on_cpu = run(with_gpu)[0], with_gpu.check(backend="cpu")
    assert on_gpu.incomplete and on_cpu.incomplete
    assert [p.reach and p.reach.reached for p in on_gpu.patches] == [None, True, False]


def test_a_listed_test_is_judged_against_the_release(tmp_path, eval_lock, cards):
    cards((*H100[:3], 73, 80))
    tests = (
        "import os\nfrom vllm.limits import chat_limit\n\n\n"
        "def test_download():\n    raise ConnectionError\n\n\n"
        "def test_share():\n    assert os.environ['SERIES_DEFAULT_GPU_SHARE'] == '0.88'\n\n\n"
        "def test_limit():\n    assert chat_limit() == 16\n"
    )
    files = SERVING_RELEASE | {"tests/test_card.py": tests}
    world = ServingWorld(tmp_path / "a project", eval_lock, files)
    world.replace(world.toml, "[unit]\n", '[unit]\ngpu = ["tests/test_card.py"]\n')
    world.add_cuda()
    world.ok("apply")
    assert run(world)[1]["GPU unit tests"].summary == "2 passed, 0 failed, 1 skipped"
    world.change_limit()
    assert run(world)[1]["GPU unit tests"].summary == "1 passed, 1 failed, 1 skipped"


@pytest.mark.parametrize(("free", "share"), [(23.6, None), (18, "0.66")])
def test_upstreams_file_gets_the_memory_that_its_own_test_gives_it(free, share):
    runtime = Runtime("cuda", "", "", "", "", {}, [], ["--gpu-memory-utilization=0.6"])
    sized = runtime.with_default_share(free, 24)
    assert sized.test_serve_args == []
    assert sized.testing.variables.get("SERIES_DEFAULT_GPU_SHARE") == share
