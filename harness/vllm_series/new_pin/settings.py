"""The text of a new pin's upstream.toml. A document here is tomlkit's, which keeps comments."""

from datetime import date, timedelta
from typing import Any

import msgspec
import tomlkit

from vllm_series.build.locks import name_of
from vllm_series.new_pin.release import Release
from vllm_series.pins import whole
from vllm_series.pins.defaults import NewPin
from vllm_series.pins.pin import FORMAT, Download, Pin
from vllm_series.pins.project import shipped_defaults, shipped_pin
from vllm_series.pins.target import NewBase

# Dependencies are resolved as they stood this long after a release.
_SETTLING = timedelta(days=21)
_CUDA_GIB = 12


def retarget(document: Any, to: NewBase) -> str:
    """Point the document at another source, and return its text."""
    document["version"] = to.version
    tables = {"sdist" if isinstance(to.source, Download) else "git": to.source, "wheel": to.wheel}
    for name in ("sdist", "git", "wheel"):
        if source := tables.get(name):
            # A table is changed in place, since it also holds the comment above the next one.
            table = document.setdefault(name, {})
            for key, value in msgspec.structs.asdict(source).items():
                if value:
                    table[key] = value
                else:
                    table.pop(key, None)
        else:
            document.pop(name, None)
    for spec in document.get("environments", {}).values():
        if "exclude_newer" in spec and to.day:
            settled = min(date.fromisoformat(to.day) + _SETTLING, date.today())
            spec["exclude_newer"] = settled.isoformat()
    return tomlkit.dumps(document)


def new(defaults: NewPin, release: Release, to: NewBase) -> dict[str, Any]:
    """Return the settings for a release that has no pin of ours. Its CPU backend is derived."""
    needs = [name for name in defaults.requirements if name in release.paths][:1]
    cuda = {"files": needs, "packages": defaults.test_packages, "disk_gib": _CUDA_GIB}
    if to.day:
        cuda["exclude_newer"] = to.day
    mend_requirements(cuda, release)
    tools = [name for name in defaults.build_requirements if name in release.paths][:1]
    args = {"test_serve_args": defaults.test_serve_args}
    source = {
        "recipe": "cuda-setup",
        "environment": "cuda-source",
        "conda_packages": defaults.toolkit,
    }
    backends = {"cuda": {"recipe": "cuda-wheel", "environment": "cuda", **args}} if to.wheel else {}
    return {
        "format": FORMAT,
        "version": to.version,
        "environments": {
            "cuda": cuda,
            "cuda-source": cuda | {"files": needs + tools},
            "eval": {"packages": defaults.eval_packages},
        },
        "backends": backends | {"cuda-source": source | args},
        "unit": {"upstream": [name for name in defaults.upstream_tests if name in release.paths]},
        "live": {"cases": defaults.live_cases},
    }


def mend_requirements(spec: Any, release: Release) -> None:
    """Leave out, or replace, what the release's requirement files ask for and no index has."""
    defaults = shipped_defaults().new_pin
    withdrawn = defaults.withdrawn
    asked = {f"{name}{wanted.specifier}" for name, wanted in release.versions.items()}
    overrides = [item for item in spec.pop("overrides", []) if item not in withdrawn.values()]
    overrides += [new for old, new in withdrawn.items() if old in asked]
    # No wheel asks for the tools that build it, and they must stay.
    to_run = [name for name in spec["files"] if name not in defaults.build_requirements]
    exclude = sorted({*spec.get("exclude", []), *release.left_out_of_wheel(to_run)})
    spec.update({k: v for k, v in (("exclude", exclude), ("overrides", overrides)) if v})


def from_shipped(ours: Pin, old: Pin | None, cases: list[str]) -> Any:
    """Return our settings for the release, less what is about our series, plus `old`'s own."""
    document: Any = whole.document(ours)
    own = whole.document(old).unwrap() if old else {}
    before = shipped_pin(old.config.version) if old else None
    inherited = whole.document(before).unwrap() if before else {}

    def added(*keys: str) -> list[str]:
        """List the entries under `keys` that neither release's shipped pin has."""
        mine, *theirs = (_under(table, keys) for table in (own, inherited, document))
        same = name_of if keys[-1] == "packages" else str
        return [item for item in mine if same(item) not in {same(x) for t in theirs for x in t}]

    for name in ours.config.environments:
        if more := added("environments", name, "packages"):
            packages = ours.config.environments[name].packages
            known = set(map(name_of, packages))
            if more := [package for package in more if name_of(package) not in known]:
                document["environments"].setdefault(name, {})["packages"] = [*packages, *more]
    for table in ("environments", "backends", "linters"):
        new = (name for name in added(table) if name not in getattr(ours.config, table))
        document[table].update({name: own[table][name] for name in new})
    # Our lists of upstream's tests are about our patches. A pin gets them only if it had them.
    unit = document["unit"]
    for kind in ("upstream", "gpu"):
        more = added("unit", kind)
        listed = set(_under(own, ("unit", kind)))
        if not listed & set(_under(inherited, ("unit", kind))):
            unit[kind] = [test for test in unit[kind] if test in listed]
        unit[kind].extend(more)
    for test in set(unit.get("needs", {})) - set(unit["gpu"]):
        del unit["needs"][test]
    if set(unit.get("with_stand_ins", [])).isdisjoint(unit["upstream"]):
        unit.pop("with_stand_ins", None)
    live = document["live"]
    for kind in ("cases", "thorough"):
        kept = [case for case in live.pop(kind, []) if case in _under(own, ("live", kind))]
        live[kind] = [*kept, *added("live", kind), *(cases if kind == "cases" else ())]
        live[kind] = list(dict.fromkeys(live[kind]))
    if more := added("live", "traits"):
        live.setdefault("traits", []).extend(more)
    document.update({key: own[key] for key in ("local_paths", "model") if key in own})
    ours_too = bool(old and before and (old.gate == before.gate or "accuracy" in own))
    # These tables are about our series. A pin that did not have ours gets its own, or none.
    had_ours = dict.fromkeys(("gate", "bench"), ours_too)
    for table in ("perf", "rfcs", "untested", "static"):
        had_ours[table] = table in own and own[table] == inherited.get(table)
    for table, keeps_ours in had_ours.items():
        if not keeps_ours:
            document.pop(table, None)
            document.update({table: own[table]} if table in own else {})
    return document


def _under(table: Any, keys: tuple[str, ...]) -> list[str]:
    for key in keys:
        table = table.get(key, {})
    return list(table)
