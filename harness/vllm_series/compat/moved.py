"""The one table of released modules and names that have moved, and the importer that follows it.

Nothing in the harness itself uses an old name. All names here are relative to `vllm_series`.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

_PACKAGE = "vllm_series"

# For each released module, the modules that hold its names today; the first with a name wins.
#   One module:          the old path gives that very module.
#   No module:           a package whose modules have all left.
#   Its own path first:  the module stayed, and only some of its names left.
MOVED: dict[str, Sequence[str]] = {
    "accuracy": [],
    "accuracy.gate": ["compat.gate", "checks.accuracy.plan", "checks.accuracy.gate"],
    "accuracy.lm_eval": ["checks.accuracy.lm_eval", "compat.gate:LmEval", "compat.gate"],
    "accuracy.recall": ["checks.accuracy.recall"],
    "accuracy.stats": ["checks.accuracy.stats"],
    "accuracy.tasks": ["checks.accuracy.tasks"],
    "accuracy.thresholds": ["checks.accuracy.thresholds"],
    "bench": [],
    "bench.commands": ["commands.bench.commands", "commands.bench.checking"],
    "bench.measure": ["commands.bench.measure", "system.turns"],
    "bench.serving": ["commands.bench.serving"],
    "bench.suite": ["commands.bench.suite", "compat.printing:Bench"],
    "build": [],
    "build.conda": ["runtime.conda"],
    "build.conda_install": ["runtime.conda_install"],
    "build.cpu": ["runtime.cpu"],
    "build.cuda": ["runtime.cuda"],
    "build.environment": ["runtime.uv", "runtime.environment", "runtime.locks"],
    "build.gpu": ["runtime.gpu"],
    "build.job": ["runtime.job"],
    "build.links": ["runtime.links", "checkout.built_links"],
    "build.metadata": ["runtime.metadata"],
    "build.runtime": ["runtime.runtime", "runtime.backends"],
    "build.wheel": ["commands.wheel"],
    "cache": ["system.cache"],
    "checkout.apply": ["checkout.apply", "commands.apply", "compat.names:Apply"],
    "checkout.backup": ["checkout.backup", "compat.names:Backup"],
    "checkout.export": ["commands.export", "checkout.exportable"],
    "checkout.clean": ["commands.clean", "compat.printing:Clean"],
    "checkout.importer": ["commands.importer"],
    "checkout.mailbox": ["patchfiles.mailbox"],
    "checkout.status": ["commands.status", "compat.printing:Status"],
    "checks.live": ["checks.live", "compat.names:Live"],
    "checks.preflight": ["checks.preflight", "compat.names:Preflight"],
    "checks.prove": ["checks.prove", "commands.prove", "compat.printing:Prove"],
    "checks.pytest_run": ["checks.pytest_run", "report.results"],
    "checks.unit": ["checks.unit", "checks.own_tests"],
    "cli": ["cli", "cli.options", "cli.checking", "cli.editing", "cli.running", "cli.upkeep"],
    "console": ["system.console"],
    "diffcheck": ["patchfiles.diffcheck"],
    "download": ["pins.download"],
    "errors": ["system.errors"],
    "files": ["system.files"],
    "formats": ["system.formats"],
    "git": ["system.git"],
    "pin": ["pins.pin"],
    "pipeline": ["compat.pipeline"],
    "process": ["system.process"],
    "project": ["pins.project", "compat.names:Projects"],
    "rebase": [],
    "rebase.command": ["commands.rebase.command", "compat.printing:Rebase"],
    "rebase.new_pin": ["commands.new_pin", "commands.init"],
    "rebase.survey": ["commands.rebase.survey"],
    "rebase.target": ["pins.target"],
    "results": ["report.results", "compat.names:Results"],
    "run": [],
    "run.foreground": ["runtime.foreground"],
    "run.models": ["runtime.models", "compat.names:Models"],
    "run.server": ["runtime.server"],
    "selftest": ["commands.selftest"],
    "series": ["patchfiles.series"],
    "trailers": ["patchfiles.trailers"],
    "upstream": [],
    "upstream.branch": ["commands.pr.branch"],
    "upstream.description": ["commands.pr.description"],
    "upstream.evidence": ["commands.pr.evidence"],
    "upstream.identity": ["commands.pr.identity"],
    "upstream.prepare": ["commands.pr.prepare", "compat.printing:PullRequest"],
    "upstream.rules": ["commands.pr.rules"],
}

# For each released module, the classes that have another name today.
RENAMED: dict[str, dict[str, str]] = {
    "bench.measure": {"Comparison": "Timing"},
    "pin": {"Accuracy": "Format1Accuracy"},
    "rebase.survey": {"Verdict": "PatchVerdict"},
    "rebase.target": {"Target": "NewBase"},
    "trailers": {"Status": "UpstreamStatus"},
}


def _home(name: str) -> object:
    """Import `module`, or `module:Class` for a class that only groups released names."""
    module, _, group = name.partition(":")
    found = import_module(f"{_PACKAGE}.{module}")
    return getattr(found, group) if group else found


def _look_elsewhere(module: ModuleType, homes: Sequence[str]) -> None:
    """Make `module` find the public names that it lacks in `homes`."""

    def find(name: str) -> object:
        if name == "__all__":  # For `from module import *`.
            names = {name for source in (module, *map(_home, homes)) for name in vars(source)}
            return sorted(name for name in names if not name.startswith("_"))
        # An import looks for a submodule among the attributes first; that must load nothing.
        path = getattr(module.__spec__, "submodule_search_locations", None)
        is_submodule = bool(path) and PathFinder.find_spec(name, path) is not None
        if not name.startswith("__") and not is_submodule:
            for home in map(_home, homes):
                if hasattr(home, name):
                    return getattr(home, name)
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    vars(module)["__getattr__"] = find


class _Stayed(SourceFileLoader):
    """Loads a module that is still in its place, and adds the names that left it."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _look_elsewhere(module, MOVED[module.__name__.removeprefix(f"{_PACKAGE}.")][1:])


class _Importer:
    """Finds and loads the released paths in `MOVED`."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        if package != _PACKAGE or name not in MOVED:
            return None
        if name not in MOVED[name]:
            return ModuleSpec(fullname, self, is_package=not MOVED[name])  # type: ignore[arg-type]
        spec = PathFinder.find_spec(fullname, path)
        if spec and spec.origin:
            spec.loader = _Stayed(fullname, spec.origin)
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        released = module.__name__.removeprefix(f"{_PACKAGE}.")
        homes = MOVED[released]
        if len(homes) == 1:
            module = sys.modules[f"{_PACKAGE}.{released}"] = import_module(f"{_PACKAGE}.{homes[0]}")
        else:
            _look_elsewhere(module, homes)
        for old, new in RENAMED.get(released, {}).items():
            setattr(module, old, getattr(module, new))


def install() -> None:
    sys.meta_path.insert(0, _Importer())
