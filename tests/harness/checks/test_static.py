"""The static step, on real git trees: each kind of flaw, and working code that looks like one."""

from types import SimpleNamespace

import pytest

from vllm_series.checks.static import ty
from vllm_series.checks.static.examine import working_in
from vllm_series.pins.pin import Static
from vllm_series.system.errors import UsageError
from vllm_series.system.git import Git
from world import commit, git

CONFIG = """class ModelConfig:
    def __init__(self, limit, scale=1):
        self.limit = limit
        self.scale = scale

    def capped(self, wanted):
        return min(wanted, self.limit)


def load(path, strict=False):
    return ModelConfig(len(path))
"""
ENGINE = """from vllm.config import ModelConfig, load


def start(model_config: ModelConfig):
    load("a", strict=True)
    return model_config.capped(3)


def untyped(model_config):
    return model_config.scale


def always_broken():
    return missing_in_the_release
"""
RELEASE = {"vllm/__init__.py": "", "vllm/config.py": CONFIG, "vllm/engine.py": ENGINE}


@pytest.fixture
def flaws_of(tmp_path):
    """Commits each set of files on the release, and returns the flaws with their patches."""
    tree = tmp_path / "tree"
    repo = Git.init(tree)
    commit(tree, "Release", RELEASE)
    base = git(tree, "rev-parse", "HEAD")

    def find(*patches, accept=()):
        static = Static(dict.fromkeys(accept, "a plugin sets it"))
        pin = SimpleNamespace(config=SimpleNamespace(python="3.11", static=static))
        git(tree, "checkout", "-q", "--detach", base)
        for files in patches:
            commit(tree, "Patch", files)
        history = git(tree, "rev-list", "--reverse", f"{base}..HEAD").split()
        with working_in(repo, pin) as checker:
            flaws = checker.new_flaws(base, history[-1])
            blamed = checker.blame(base, history, flaws) if flaws else []
        return [f"{n} {flaw}" for n, flaw in blamed]

    return find


def added(body):
    return {"vllm/engine.py": f"{ENGINE}\n\ndef new(config: ModelConfig):\n    {body}\n"}


@pytest.mark.parametrize(
    ("files", "said"),
    [
        (added("return (1"), "vllm/engine.py"),
        (added("return dict(a=1, a=2)"), "vllm/engine.py:18"),
        (added("return undefined_name"), "undefined_name"),
        (added("def inner(a: Unquoted): ..."), "Unquoted"),
        (added("@load\n    def route(a: 'ReadByTheDecorator'): ..."), "ReadByTheDecorator"),
        (added("class Data:\n        field: 'ReadByPydantic'"), "ReadByPydantic"),
        (added("return config.no_such_field"), "no_such_field"),
        (added("from vllm.nowhere import thing"), "vllm.nowhere"),
        (added("from vllm.config import absent"), "absent"),
        (added("return load('a', lenient=True)"), "lenient"),
        (added("return load()"), "path"),
        ({"vllm/config.py": CONFIG.replace("def capped", "def limited")}, "capped"),
        ({"vllm/config.py": CONFIG.replace(", strict=False", "")}, "strict"),
        ({"vllm/config.py": CONFIG.replace("        self.scale = scale\n", "")}, "scale"),
        ({"vllm/config.py": None}, "vllm.config"),
    ],
)
def test_a_flaw_is_found_and_traced_to_its_patch(flaws_of, files, said):
    harmless = {"vllm/other.py": "ONE = 1\n"}
    first, *_ = flaws_of(harmless, files, {"vllm/other.py": "ONE = 2\n"})
    assert first.startswith("2 vllm/engine.py") and said in first


@pytest.mark.parametrize(
    "body",
    [
        "return config.capped(config.limit)",
        "import a_library_that_is_not_here",
        "def inner(a: 'NeverRead[int]' = 1) -> 'Nor': ...",
        "return config.extra if hasattr(config, 'extra') else 0",
        "config.extra = 1\n    return config.extra",
        "try:\n        from vllm import compiled\n    except ImportError:\n        pass",
    ],
)
def test_working_code_and_the_releases_own_flaws_raise_no_alarm(flaws_of, body):
    assert flaws_of(added(body)) == []


def test_a_pin_can_accept_a_name(flaws_of):
    assert flaws_of(added("return config.by_plugin"))
    assert not flaws_of(added("return config.by_plugin"), accept=["by_plugin"])


def test_no_command_passes_or_ships_a_flaw(series):
    series.ok("overlay")
    series.commit("Use it", {"vllm/new.py": "from vllm.limits import gone\n"})
    for command in (["overlay"], ["wheel"], ["prove", "--patch=3"], ["pr", "--patch=3"]):
        assert "vllm/new.py:1" in series.refused(*command), command
    output = series.refused("check")
    assert 'Patch 3, "Use it", fails the step "static"' in output
    assert "To repeat what did not pass: vllm-series check --pin 1.0" in output


def test_an_import_cycle_is_a_flaw_only_if_python_cannot_get_through_it(flaws_of):
    late = {"vllm/config.py": CONFIG + "import vllm.engine\n"}
    assert flaws_of(late) == []
    (found,) = flaws_of(late, {"vllm/config.py": "import vllm.engine\n" + CONFIG})
    assert found.startswith("2 vllm/config.py:1: an import cycle: vllm/engine.py takes `ModelC")


def test_a_fallback_import_counts_only_if_the_first_fails(flaws_of):
    body = "try:\n        from vllm.config import {}\n"
    body += "    except ImportError:\n        from vllm.old import load"
    assert flaws_of(added(body.format("load"))) == []
    assert "vllm.old" in flaws_of(added(body.format("absent as load")))[0]


def test_a_ty_that_has_renamed_a_rule_is_noticed(flaws_of, monkeypatch):
    assert flaws_of(added("return undefined_name"))
    dumps = ty.tomlkit.dumps
    monkeypatch.setattr(ty.tomlkit, "dumps", lambda x: dumps(x).replace(ty.Rule.NAME, "renamed"))
    with pytest.raises(UsageError, match="does not know a rule"):
        flaws_of(added("return undefined_name"))
