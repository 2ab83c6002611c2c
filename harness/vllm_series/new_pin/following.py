"""Bringing a pin's settings up to date with another release. The user is told each change."""

from typing import Any

import msgspec
from packaging.requirements import InvalidRequirement, Requirement

from vllm_series.build import cmake
from vllm_series.build.locks import name_of
from vllm_series.new_pin.release import Release
from vllm_series.new_pin.settings import mend_requirements
from vllm_series.pins import cpu_ranges
from vllm_series.pins.pin import Linter
from vllm_series.pins.project import shipped_defaults
from vllm_series.pins.target import NewBase
from vllm_series.system import console

# Where upstream.toml names upstream's tests: in lists, or as the keys of tables.
_TEST_LISTS = ("upstream", "gpu", "with_stand_ins")
_TEST_TABLES = ("needs", "unavailable", "removed")


def follow(document: Any, old: Release, release: Release, to: NewBase) -> None:
    _follow_cpu_backend(document, old, release, to)
    _follow_linters(document, old, release)
    for spec in document.get("environments", {}).values():
        _follow_environment(spec, old, release)
    _follow_tests(document.get("unit", {}), old, release)


def _mention(kind: str, names: list[str]) -> None:
    if names:
        console.warn(
            f"the new release no longer has these {kind}, so they were removed from the pin: "
            + console.some(names)
        )


def _follow_cpu_backend(document: Any, old: Release, release: Release, to: NewBase) -> None:
    before, after = (cmake.sources_in(one.read(cmake.FILE) or "") for one in (old, release))
    added = [name for name in after if name not in before and "dnnl" not in name]
    if added:
        console.say(f"The CPU kernels have new sources: {console.some(added)}")
    for name, backend in list(document.get("backends", {}).items()):
        if backend.get("sources"):
            kept = [source for source in backend["sources"] if source in release.paths]
            backend["sources"] = list(dict.fromkeys([*kept, *added]))
        elif backend.get("recipe") == "cpu-cmake" and cpu_ranges.settings_for(to.version):
            # Upstream's own build of those releases clones oneDNN, or needs a newer torch.
            del document["backends"][name]
            document["environments"].pop(backend["environment"], None)
            document.get("live", {}).pop("small_cpu_server_args", None)
            console.say(f"The backend {name} is now derived from the release's own files")


def _follow_environment(spec: Any, old: Release, release: Release) -> None:
    if spec.get("files"):
        _mention("requirement files", [name for name in spec["files"] if not release.locate(name)])
        spec["files"] = list(filter(None, map(release.locate, spec["files"])))
        mend_requirements(spec, release)
    for index, package in enumerate(spec.get("packages", [])):
        updated = _updated(str(package), old, release, must_agree=bool(spec.get("files")))
        if updated != package:
            console.say(f"{package} is now {updated}")
            spec["packages"][index] = updated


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


def _has_linter(release: Release, linter: Linter) -> bool:
    """A linter is a tool that the release pins, or one of its own scripts."""
    return linter.command[0] in release.linters or linter.script in release.paths


def _follow_linters(document: Any, old: Release, release: Release) -> None:
    """Drop the linters that upstream has given up, and add those that it has taken up."""
    if not (linters := document.get("linters")):
        return
    spec = document["environments"]["lint"]
    needed_before = old.packages_for(list(linters))
    for name, linter in msgspec.convert(linters.unwrap(), dict[str, Linter]).items():
        if _has_linter(old, linter) and not _has_linter(release, linter):
            console.say(f"The release no longer uses {name}, so the pin does not run it")
            tool = linter.command[0]
            spec["packages"] = [p for p in spec.get("packages", []) if name_of(p) != tool]
            del linters[name]
    for name, known in shipped_defaults().new_pin.linters.items():
        if _has_linter(release, known) and not _has_linter(old, known):
            console.say(f"The release now uses {name}, so the pin runs it")
            linters[name] = {key: one for key, one in msgspec.structs.asdict(known).items() if one}
            tool = known.command[0]
            packages = spec.setdefault("packages", [])
            if tool in release.linters and tool not in map(name_of, packages):
                packages.append(f"{tool}{release.versions[tool].specifier}")
    _follow_linters_packages(spec, needed_before, release.packages_for(list(linters)))


def _follow_linters_packages(spec: Any, before: list[str], after: list[str]) -> None:
    """Stubs that upstream does not install, or lacks, change what a type checker reports."""
    had, has = (set(map(name_of, packages)) for packages in (before, after))
    for package in [one for one in spec.get("packages", []) if name_of(one) in had - has]:
        console.say(f"The release's linters no longer need {package}")
        spec["packages"].remove(package)
    known = had | set(map(name_of, spec.get("packages", [])))
    for package in (one for one in after if name_of(one) not in known):
        console.say(f"The release's linters now need {package}")
        spec.setdefault("packages", []).append(package)


def _follow_tests(unit: Any, old: Release, release: Release) -> None:
    named = [test for kind in (*_TEST_LISTS, *_TEST_TABLES) for test in unit.get(kind, ())]
    paths = dict.fromkeys(test.partition("::")[0] for test in named)
    if not (lost := [p for p in paths if p in old.paths and p not in release.paths]):
        return
    homes = release.new_homes(old, lost)
    for path, home in homes.items():
        console.say(f"{path} is now {home}")
    _mention("tests", [path for path in lost if path not in homes])

    def renamed(test: str) -> str | None:
        path = test.partition("::")[0]
        if path in lost:
            return homes[path] + test.removeprefix(path) if path in homes else None
        return test

    for tests in (unit[kind] for kind in _TEST_LISTS if kind in unit):
        for index in reversed(range(len(tests))):
            if new := renamed(tests[index]):
                tests[index] = new
            else:
                del tests[index]
    for table in (unit[kind] for kind in _TEST_TABLES if kind in unit):
        for test in [test for test in table if renamed(test) != test]:
            value = table.pop(test)
            if new := renamed(test):
                table[new] = value
