"""The text of a new pin's upstream.toml. A document here is tomlkit's, which keeps comments."""

from datetime import date, timedelta
from typing import Any

import msgspec
import tomlkit
from packaging.requirements import InvalidRequirement, Requirement

from vllm_series.new_pin.release import Release, name_of
from vllm_series.pins.defaults import NewPin
from vllm_series.pins.pin import FORMAT, Download, Pin
from vllm_series.pins.project import shipped_defaults, shipped_pin
from vllm_series.pins.target import NewBase
from vllm_series.system import console, files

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
    """Return the settings for a release that has no pin of ours. It gets no CPU backend."""
    needs = [name for name in defaults.requirements if name in release.paths][:1]
    cuda = {"files": needs, "packages": defaults.test_packages, "disk_gib": _CUDA_GIB}
    if to.day:
        cuda["exclude_newer"] = to.day
    _mend_requirements(cuda, release)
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


def follow(document: Any, old: Release, release: Release) -> None:
    """Bring the files, the tests and the package versions up to date with another release."""
    for spec in document.get("environments", {}).values():
        if spec.get("files"):
            gone = [name for name in spec["files"] if not release.locate(name)]
            _mention("requirement files", gone)
            spec["files"] = list(filter(None, map(release.locate, spec["files"])))
            _mend_requirements(spec, release)
        for index, package in enumerate(spec.get("packages", [])):
            updated = _updated(str(package), old, release, must_agree=bool(spec.get("files")))
            if updated != package:
                console.say(f"{package} is now {updated}")
                spec["packages"][index] = updated
    unit = document.get("unit", {})
    for kind in ("upstream", "gpu"):
        paths = {test: test.partition("::")[0] for test in unit.get(kind, [])}
        gone = [t for t, path in paths.items() if path in old.paths and path not in release.paths]
        _mention("tests", gone)
        for test in gone:
            unit[kind].remove(test)
            unit.get("needs", {}).pop(test, None)


def _mend_requirements(spec: Any, release: Release) -> None:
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


def _mention(kind: str, names: list[str]) -> None:
    if names:
        console.warn(
            f"the new release no longer has these {kind}, so they were removed from the pin: "
            + console.some(names)
        )


def _updated(package: str, old: Release, release: Release, *, must_agree: bool) -> str:
    """A version that came from the old release follows the new one. The user's own choice stays.

    With `must_agree`, the package is installed together with the release's own requirements.
    A choice that those rule out then follows too.
    """
    try:
        ours = Requirement(package)
    except InvalidRequirement:
        return package
    was, now = (source.versions.get(name_of(package)) for source in (old, release))
    exact = [part.version for part in ours.specifier if part.operator == "=="]
    ruled_out = bool(must_agree and now and exact and not now.specifier.contains(exact[0]))
    if ours.specifier and (ruled_out or (was and was.specifier == ours.specifier)):
        ours.specifier = now.specifier if now else type(ours.specifier)()
        return str(ours)
    return package


def from_shipped(ours: Pin, old: Pin | None, cases: list[str]) -> Any:
    """Return our settings for the release, less what is about our series, plus `old`'s own."""
    document: Any = tomlkit.parse(files.read_text(ours.file))
    own = tomlkit.parse(files.read_text(old.file)).unwrap() if old else {}
    before = shipped_pin(old.config.version) if old else None
    inherited = tomlkit.parse(files.read_text(before.file)).unwrap() if before else {}

    def added(*keys: str) -> list[str]:
        """List the entries under `keys` that neither release's shipped pin has."""
        mine, *theirs = (_under(table, keys) for table in (own, inherited, document))
        same = name_of if keys[-1] == "packages" else str
        return [item for item in mine if same(item) not in {same(x) for t in theirs for x in t}]

    for name in document["environments"]:
        if more := added("environments", name, "packages"):
            document["environments"][name].setdefault("packages", []).extend(more)
    for table in ("environments", "backends", "linters"):
        document[table].update({name: own[table][name] for name in added(table)})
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
    for table in ("perf", "rfcs"):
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
